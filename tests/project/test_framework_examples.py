"""The examples for each framework, on one process and on two."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import LOOPBACK, ROOT

# For each example: its checkpoints, and after how many steps of an epoch of four each is saved.
CHECKPOINTS = {
    "lightning": {"step=4.ckpt": 4, "step=6.ckpt": 6, "epoch=0.ckpt": 4},
    "fabric": {"step=4.ckpt": 4, "step=6.ckpt": 6},
    "accelerate": {"step=4": 4, "step=6": 6},
    "torchrun": {"step=4.pt": 4, "step=6.pt": 6},
    "timm": {"checkpoint-0.pth.tar": 4},
}


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """A function that runs a script on some ranks, and returns what each printed."""
    if sys.platform != "linux":
        pytest.skip("needs fork, and knows the loopback interface's name on Linux only")
    command, environment = [sys.executable, ROOT / "tests" / "launcher.py"], {**os.environ, **LOOPBACK}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as launcher:

        def run(ranks, *command):
            folder = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
            print(json.dumps([str(folder), ranks, *map(str, command)]), file=launcher.stdin, flush=True)
            codes = json.loads(launcher.stdout.readline())
            outputs = [(folder / f"{rank}.txt").read_text() for rank in range(ranks)]
            assert codes == [0] * ranks, "\n".join(outputs)
            return outputs

        yield run


def steps_in(output):
    return re.findall(r"epoch \d+, step .*", output)


def samples_in(steps):
    return [sample for step in steps for sample in json.loads(step.partition("samples")[2])]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("framework", CHECKPOINTS)
def test_it_trains_validates_and_resumes(launch, mixed_file, tmp_path, framework, ranks):
    own_options = {
        "lightning": ["--devices", ranks],
        "fabric": ["--devices", ranks],
        "timm": ["--model", "test_resnet"],
    }
    options = "--epochs", 3, "--batch-size", 12 // ranks, "--save-every", 2, *own_options.get(framework, [])

    def run(folder, *more):
        return launch(ranks, ROOT / "examples" / f"{framework}_training.py", mixed_file, folder, *options, *more)

    outputs = run(tmp_path / "whole")
    whole = list(map(steps_in, outputs))
    assert list(map(len, whole)) == [12] * ranks
    epochs = [[sample for steps in whole for sample in samples_in(steps[first : first + 4])] for first in (0, 4, 8)]
    assert [len(set(samples)) for samples in epochs] == [24 * ranks] * 3  # Each step prints six of a rank's samples.
    assert epochs[0] != epochs[1] != epochs[2]
    validations = re.findall(r"epoch \d: \d+ of (\d+) right", outputs[0])
    assert validations == ["50"] * 3  # On two ranks that is 25 samples each, so their last batches are short.
    assert not any("every rank loads the same" in output for output in outputs)

    for name, done in CHECKPOINTS[framework].items():
        resumed = run(tmp_path / name, "--resume", tmp_path / "whole" / name)
        assert list(map(steps_in, resumed)) == [steps[done:] for steps in whole], name
