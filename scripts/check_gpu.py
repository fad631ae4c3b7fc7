#!/usr/bin/env python3
"""Check betonlite on a real GPU: the doctor, the tests marked gpu, and a benchmark. See docs/gpu.md."""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def passes(*arguments: str | Path) -> bool:
    return subprocess.run([sys.executable, *arguments], cwd=ROOT).returncode == 0


def benchmark(folder: Path | None, threads: int) -> bool:
    from benchmarking import on_gpu
    from benchmarking.data import Setting, find_photos
    from benchmarking.racing import race

    with tempfile.TemporaryDirectory() as scratch:
        if folder is None:
            folder = Path(scratch) / "generated"
            passes(ROOT / "scripts" / "generate_images.py", folder)
        if not (photos := find_photos(folder)):
            print(f"There are no JPEG files under {folder}.")
            return False
        print(f"{len(photos)} images from {folder.name}, {threads} threads, medians of 5 rounds")
        try:
            race(on_gpu.build, "train, on the GPU", on_gpu.TARGETS, Setting(photos, Path(scratch), threads), 5)
        except (RuntimeError, EOFError) as error:
            print(f"A contestant failed: {error or 'its process died'}")
            return False
    return True


def main() -> int:
    sys.path.insert(0, str(ROOT))  # the checkout need not be installed
    from betonlite._cores import usable_cores

    cores = usable_cores()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?", help="a folder of JPEG photos (default: generated images)")
    parser.add_argument("--threads", type=int, default=cores, help="for each library (default: one for each core)")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

    started = time.monotonic()
    if not passes("-m", "betonlite", "doctor", "--device", "cuda"):
        return 1
    if importlib.util.find_spec("pytest") is None:
        print("The tests need pytest. Run `pip install pytest pytest-timeout torchvision`.")
        return 1
    files = [
        path
        for pattern in ("gpu_decoding", "distortion", "augmentations", "external")
        for path in ROOT.glob(f"tests/*_{pattern}.py")
    ]
    results = {
        "tests": passes("-m", "pytest", "-q", "-m", "gpu", *files),
        "benchmark": benchmark(options.photos, options.threads),
    }
    summary = ", ".join(f"{name} {'ran through' if is_good else 'FAILED'}" for name, is_good in results.items())
    print(f"After {time.monotonic() - started:.0f} s: {summary}.")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
