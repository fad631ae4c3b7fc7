# The manual as a site. `mkdocs serve` shows it, and scripts/check builds it.
site_name: betonlite
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # so that the pages fetch nothing from another host
  features: [content.code.copy, navigation.footer]

extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # Read the source, and do not import it: torch and Numba are slow to load.
            docstring_style: google
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            members: false # Few classes have public members. A page asks for them where there are any.
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_attribute_values: false
            show_bases: false # Most base classes are private.
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Make a dataset:
      - guides/convert.md
      - guides/parquet.md
      - guides/manifests.md
      - guides/coco.md
      - guides/write.md
      - guides/image-storage.md
      - guides/shards.md
      - guides/changes.md
      - guides/subsets.md
      - guides/damage.md
  - Load it:
      - guides/load.md
      - guides/inspect.md
      - guides/order.md
      - guides/mixtures.md
      - guides/varying-shapes.md
      - guides/aspect-ratio.md
      - guides/masks-and-boxes.md
      - guides/instances.md
      - guides/variable-length.md
      - guides/external-input.md
  - Augment it:
      - guides/augment.md
      - guides/timm.md
      - guides/own-transforms.md
      - guides/jpeg-distortion.md
  - Train:
      - guides/recipes.md
      - guides/resume.md
      - guides/ranks.md
      - guides/frameworks.md
      - guides/ffcv.md
  - Speed and scale:
      - guides/speed.md
      - guides/large-datasets.md
      - guides/buckets.md
      - guides/gpu.md
      - guides/gpu-check.md
  - troubleshooting.md
  - glossary.md
  - API reference:
      - api.md
      - reference/loading.md
      - reference/writing.md
      - reference/changes.md
      - reference/decoders.md
      - reference/transforms.md
      - reference/stages.md
      - reference/errors.md
      - reference/compat.md
  - reference/commands.md
  - format.md
  - performance.md
  - architecture.md
