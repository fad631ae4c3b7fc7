"""Planning changes no stage, and a plan and a stage each say what they are."""

import ast
import dataclasses
import gc
import pickle
import re
import weakref

import numpy as np
import pytest
import torch
from betonlite.pipeline.operation import Operation
from golden import make_pickles
from helpers import ROOT, picture, write

import betonlite
from betonlite import Loader, PipelineSpec, SampleError, Stage, decoders
from betonlite import transforms as t
from betonlite._pipeline.stage import FieldPipeline
from betonlite.decoders import RandomResizedCropRGBImageDecoder
from betonlite.decoders._values import gather
from betonlite.fields import BytesField, RGBImageField

# These list the stages that make_pickles.py lacks. Each image stage must take uint8 images of 12x12 pixels.
NEWER_IMAGE_STAGES = [
    decoders.ResizePadRGBImageDecoder(8, (0.5, 2), (1, 2, 3)),
    decoders.RandomCropRGBImageDecoder(8, range(6, 20, 2), flip_prob=0.5),
    t.Mixup(0.8, 1.0),
    t.RandAugment.from_timm("rand-m9"),
    t.RandomErasing(max_count=2),
]
NEWER_OTHER_STAGES = [
    t.WithTargets(max),
    decoders.GeometryDecoder(),
    decoders.InstancesDecoder(flip_pairs=[(0, 1)], keys=["boxes"]),
]


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    samples = [picture(12, 12, seed) for seed in range(4)]
    return write(tmp_path_factory.mktemp("squares") / "squares.beton", {"image": RGBImageField("raw")}, samples)


class Remembering(Stage):
    def plan(self, spec):
        self.spec = spec
        return spec

    def run(self, batch, context):
        return batch


def test_planning_and_running_change_no_stage(squares, monkeypatch):
    monkeypatch.setattr(FieldPipeline, "snapshot", lambda pipeline: pipeline)  # The copies would hide a change.
    for stage in [*make_pickles.image_decoders(), *make_pickles.image_transforms(), *NEWER_IMAGE_STAGES, Remembering()]:
        before = pickle.dumps(stage)
        list(Loader(squares, 2, pipelines={"image": [stage]}))
        assert pickle.dumps(stage) == before, stage


def test_the_pipeline_knows_no_backend():
    for path in (ROOT / "betonlite" / "_pipeline").glob("*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        assert not [node.module for node in imports if "cuda" in str(node.module)], path


def test_a_repr_is_the_call_that_makes_the_stage():
    names = {**vars(t), **vars(decoders), "ExternalSource": betonlite.ExternalSource, "torch": torch}
    stages = make_pickles.image_decoders() + make_pickles.image_transforms() + make_pickles.others()
    stages += NEWER_IMAGE_STAGES + NEWER_OTHER_STAGES
    stages = [stage for stage in stages if type(stage).__name__ in names and not isinstance(stage, tuple)]
    public = {name for module in (t, decoders) for name in module.__all__ if name[0].isupper()}
    assert {type(stage).__name__ for stage in stages} >= public - {
        "Padded",
        "Boxes",
        "ImageGeometry",
        "COCO_FLIP_PAIRS",
    }
    for stage in stages:
        if not isinstance(stage, t.Poison | t.PerSample | t.ModuleWrapper):  # These hold large arrays or functions.
            rebuilt = eval(repr(stage), {**names, "numpy": np})
            assert repr(vars(rebuilt)) == repr(vars(stage)), stage
    assert repr(t.Cutout(8, fill=3)) == "Cutout(crop_size=8, fill=3)"
    assert repr(t.PerSample(np.flipud, "numpy")) == "PerSample(fn=flipud, input='numpy', seed_globals=False)"
    assert repr(t.Poison(np.ones((9, 9, 3)), np.ones((9, 9)), [4])).startswith("Poison(mask=<array of shape (9, 9, 3)>")


class Summing(Remembering):
    def __init__(self, *amounts):
        self.amounts = sum(amounts)


class Renaming(Remembering):
    def __init__(self, owner=None, p=0.5):
        self.owner, self.probability = owner, p


class AlsoAModule(Remembering, torch.nn.Module):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.part = torch.nn.Identity()


def test_the_repr_of_a_users_stage_neither_fails_nor_misleads():
    assert repr(Summing(1, 2)) == "Summing(...)"
    stage = Renaming(p=0.9)
    assert repr(stage) == "Renaming(...)"
    stage.owner = [stage]
    assert repr(stage) == "Renaming(owner=[Renaming(...)], ...)"
    assert "(part): Identity()" in repr(AlsoAModule())


def test_a_dropped_loader_frees_its_stages_at_once(squares):
    flip, module = t.RandomHorizontalFlip(), torch.nn.Identity()
    loader = Loader(squares, 2, pipelines={"image": [flip], "other": PipelineSpec(flip, None, [module, t.ToTensor()])})
    reference = weakref.ref(module)
    gc.disable()
    try:
        list(loader)
        del loader, module
        assert reference() is None
    finally:
        gc.enable()


def test_changing_an_argument_in_place_waits_for_the_next_epoch(mixed_file):
    def epochs(changes):
        decoder = RandomResizedCropRGBImageDecoder(4, scale=[0.08, 1.0])
        loader = Loader(mixed_file, 5, seed=0, batches_ahead=0, pipelines={"image": [decoder]})
        batches = iter(loader)
        if changes:
            decoder.scale[0] = 0.9
        return [[images.tobytes() for images, _ in epoch] for epoch in (batches, loader)]

    changed, unchanged = epochs(True), epochs(False)
    assert changed[0] == unchanged[0]
    assert changed[1] != unchanged[1]


def test_a_decoder_that_gathers_too_few_bytes_gets_an_error(path):
    class Narrow(decoders.BytesDecoder):
        def _plan(self, source):
            return dataclasses.replace(super()._plan(source), run=lambda _, context: gather(context, 16))

    write(path, {"data": BytesField()}, [b"a" * 16, b"b" * 17])
    with pytest.raises(SampleError, match=r"sample 1, field 'data'.* 17 bytes, but its decoder takes at most 16"):
        list(Loader(path, 2, pipelines={"data": [Narrow()]}))


def explained(capsys, loader):
    """The rows of each output's section, as lists of cells."""
    loader.explain()
    sections = {}
    for line in capsys.readouterr().out.splitlines()[2:]:
        if line.startswith("'"):
            sections[line] = rows = []
        else:
            rows.append(re.split(r"\s{2,}", line.strip()))
    return sections


def test_explain_shows_what_fused_and_what_came(mixed_file, capsys):
    flip = t.RandomHorizontalFlip()
    normalise = t.NormalizeImage(9, 2, np.float16)
    pipelines = {
        "image": [RandomResizedCropRGBImageDecoder(8), flip, t.Cutout(2), normalise, t.ToTorchImage()],
        "grey": PipelineSpec(flip, None, [t.Grayscale()]),
    }
    loader = Loader(mixed_file, 5, pipelines=pipelines, seed=0)
    state = loader.state_dict()
    sections = explained(capsys, loader)
    assert loader.state_dict() == state
    assert list(sections) == [
        "'image', from the field 'image':",
        "'label', from the field 'label':",
        "'grey', a branch of 'image':",
    ]
    assert [row[3:] for row in sections["'image', from the field 'image':"]] == [
        ["fused", "RandomResizedCropRGBImageDecoder(output_size=8)"],
        ["fused", "RandomHorizontalFlip()"],
        ["branch", "[copy for 'grey']"],
        ["one pass for the fused", "[render on the CPU, with the field's other views]"],
        ["own pass", "Cutout(crop_size=2)"],
        ["fused", "[take the pixels as a new source]"],
        ["fused", "NormalizeImage(mean=[9.0], std=[2.0], type=torch.float16)"],
        ["fused", "ToTorchImage()"],
        ["one pass for the fused", "[render on the CPU]"],
    ]
    for rows, values in zip(sections.values(), next(iter(loader)), strict=True):
        kind = "tensor" if isinstance(values, torch.Tensor) else "array"
        assert rows[-1][:3] == [str(tuple(values.shape)), f"{str(values.dtype).removeprefix('torch.')} {kind}", "cpu"]


class Unchanged(Operation):
    def __init__(self, jit_mode):
        self.jit_mode = jit_mode

    def declare_state_and_memory(self, previous_state):
        previous_state.jit_mode = self.jit_mode
        return previous_state, None

    def generate_code(self):
        return lambda batch, _: batch


def test_explain_shows_what_holds_the_gil_and_what_is_not_known_yet(squares, capsys):
    stages = [Unchanged(True), Unchanged(False), Remembering(), t.PerSample(np.flipud, "numpy"), t.ToTensor()]
    [rows] = explained(capsys, Loader(squares, 2, pipelines={"image": stages})).values()
    assert [(row[0], row[3], row[4].split("(fn")[0]) for row in rows[2:]] == [
        ("(2, 12, 12, 3)", "own pass", "Unchanged(jit_mode=True)"),
        ("(2, 12, 12, 3)", "own pass, holds the GIL", "Unchanged(jit_mode=False)"),
        ("(2, 12, 12, 3)", "own pass, holds the GIL", "Remembering()"),
        ("?", "own pass, holds the GIL", "PerSample"),
        ("?", "planned from the first batch", "ToTensor()"),
    ]


def test_explain_shows_devices_and_allocates_no_cache(emulated, jpegs, capsys):
    pipelines = {
        "image": [RandomResizedCropRGBImageDecoder(8, device="cuda:1"), t.Cutout(2)],
        "sent": PipelineSpec("image", RandomResizedCropRGBImageDecoder(8), [t.ToDevice("cuda:0")]),
    }
    on_gpu, sent = explained(capsys, Loader(jpegs, 4, pipelines=pipelines, gpu_cache_bytes=1 << 20)).values()
    assert on_gpu[1][4].startswith("[render on the GPU, backend='auto'")
    assert on_gpu[2][2:] == ["cuda:1", "own pass, in next()", "Cutout(crop_size=2)"]
    assert [row[2] for row in sent] == ["cpu", "cuda:0", "cuda:0"]
    assert sent[2][4].startswith("[render on the CPU, and upload")
    assert torch.cuda.memory_allocated() == 0
