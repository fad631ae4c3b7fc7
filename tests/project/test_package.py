"""What is public, and what imports what."""

import ast
import graphlib
import importlib.util
import inspect
import re
import subprocess
import sys

import pytest
from helpers import ROOT

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "betonlite").rglob("*.py")
}
PUBLIC_MODULES = [
    "",
    ".changes",
    ".compat",
    ".decoders",
    ".errors",
    ".external",
    ".fields",
    ".fields.decoders",
    ".loader",
    ".mixture",
    ".order",
    ".reader",
    ".stage",
    ".subsets",
    ".transforms",
    ".writer",
]


def imports_of(path):
    """The package's own modules that a source file imports, at the top or inside a function."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (own if (own := f"{module}.{part.name}") in SOURCES else module for part in node.names)


def test_imports_run_down_the_architecture_table_and_in_no_cycle():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.M)
    levels = {name: level for level, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}
    graph = {name: set(imports_of(path)) for name, path in SOURCES.items()}
    graphlib.TopologicalSorter(graph).prepare()  # raises for a cycle
    for name in graph.keys() - {"betonlite", "betonlite.__main__", "betonlite.fields.decoders"}:  # these only re-export
        for imported in graph[name] - {"betonlite"}:
            assert levels[name.split(".")[1]] <= levels[imported.split(".")[1]], (name, imported)


def test_no_other_module_looks_public():
    found = {name.removeprefix("betonlite") for name in SOURCES if "._" not in name}
    assert found == {*PUBLIC_MODULES, ".cuda"}
    assert not SOURCES["betonlite.cuda"].read_text("utf-8").split('"""')[2].strip()


def test_writing_and_reading_need_no_torch():
    code = "import sys, betonlite, betonlite.fields, betonlite._cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_every_public_name_has_a_docstring_and_is_in_the_reference(name):
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    in_reference = [
        getattr(importlib.import_module(module), public)
        for module, public in re.findall(r"^::: ([\w.]+)\.(\w+)$", pages, re.M)
    ]

    def has_own_docstring(value):
        # Python makes one up for a dataclass and a named tuple, and before 3.11 for an enum.
        made_up = (f"{value.__name__}(", "An enumeration.")
        docstring = value.__doc__ if inspect.isfunction(value) else vars(value).get("__doc__")
        return bool(docstring) and not docstring.startswith(made_up)

    module = importlib.import_module("betonlite" + name)
    assert module.__all__
    assert [public for public in module.__all__ if getattr(module, public) not in in_reference] == []
    with_docstrings = [public for public in module.__all__ if not public.isupper()]  # A constant has no __doc__.
    assert [public for public in with_docstrings if not has_own_docstring(getattr(module, public))] == []
