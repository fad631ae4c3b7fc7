"""Generated inputs, and Pillow as the reference."""

import io
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from betonlite import DatasetWriter

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
KINDS = ["4:4:4", "4:2:2", "4:4:0", "4:2:0", "grey", "tall 4:4:4", "tall 4:2:2"]
ImageFile.MAXBLOCK = 1 << 22  # Pillow's own guess is too small to optimise a noisy JPEG's tables
# This environment keeps process groups on this machine's own interface.
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",  # That store listens on every interface.
    "CUDA_VISIBLE_DEVICES": "",
}


def picture(height, width, seed=0):
    """Detail at several scales, far enough from 0 and 255 that nothing clips."""
    generator, levels = np.random.default_rng(seed), np.zeros((height, width, 3))
    for cell, weight in ((24, 0.5), (5, 0.3), (1, 0.2)):
        noise = generator.integers(50, 206, (-(-height // cell), -(-width // cell), 3))
        levels += weight * noise.repeat(cell, 0).repeat(cell, 1)[:height, :width]
    return levels.astype(np.uint8)


def encode(pixels, format="JPEG", mode=None, **options):
    out, image = io.BytesIO(), Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(out, format, **options)
    return out.getvalue()


def decode(data):
    return np.array(Image.open(io.BytesIO(data)).convert("RGB"))


def resampled_jpeg(height, width, sampling, **options):
    """A 4:4:0 (0x12) or 4:1:1 (0x41) JPEG. Pillow writes neither, but their MCUs hold as many blocks as others'."""
    across, down = sampling >> 4, sampling & 15
    rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
    subsampling, mcu_height = ("4:2:2", 8) if across * down == 2 else ("4:2:0", 16)
    # Blocks of luma land on other blocks' chroma, so it takes less contrast to keep clear of clipping.
    pixels = picture(rows * mcu_height, columns * 16) // 3 * 2 + 42
    data = bytearray(encode(pixels, subsampling=subsampling, **options))
    frame = re.search(rb"\xff[\xc0\xc1]\0\x11", data).start()
    data[frame + 5 : frame + 9] = height.to_bytes(2, "big") + width.to_bytes(2, "big")
    data[frame + 11] = sampling
    return bytes(data)


def tall_mcu_jpeg(height, width, across, **options):
    """FFmpeg's 4:4:4 (across=1) or 4:2:2, with every component two blocks tall.

    Made from a grey JPEG with as many blocks: its tables serve all three components, and only the DC terms notice.
    """
    blocks = 2 * across + 4
    mcus = -(-height // 16) * -(-width // (8 * across))
    generator = np.random.default_rng(0)
    detail = generator.integers(-20, 21, (mcus * blocks, 4, 8))
    means = np.zeros((mcus * blocks, 1, 1), int)  # every second block undoes the DC step before it, so none drifts
    means[::2, 0, 0] = generator.integers(-15, 16, len(means) // 2)
    pixels = (128 + means + np.concatenate([detail, -detail], axis=1)).astype(np.uint8)
    options = dict(options)
    interval = options.pop("restart_marker_blocks", 0) or options.pop("restart_marker_rows", 0) * -(
        -width // (8 * across)
    )
    grid = pixels.reshape(mcus, blocks, 8, 8).transpose(0, 2, 1, 3).reshape(8 * mcus, 8 * blocks)
    data = encode(grid, restart_marker_rows=interval, **options)
    frame, scan = re.search(rb"\xff[\xc0\xc1]\0\x0b", data).start(), data.index(b"\xff\xda\0\x08")
    between = re.sub(
        rb"(?s)\xff\xdd\0\x04..\Z", lambda _: b"\xff\xdd\0\4" + interval.to_bytes(2, "big"), data[frame + 13 : scan]
    )
    size = height.to_bytes(2, "big") + width.to_bytes(2, "big")
    header = b"\0\x11\x08" + size + bytes([3, 1, across << 4 | 2, 0, 2, 0x12, 0, 3, 0x12, 0])
    return data[: frame + 2] + header + between + b"\xff\xda\0\x0c\3\1\0\2\0\3\0\0\x3f\0" + data[scan + 10 :]


def jpeg_of_kind(kind, height, width, **options):
    if kind.startswith("tall"):
        return tall_mcu_jpeg(height, width, 1 if kind == "tall 4:4:4" else 2, **options)
    if kind == "4:4:0":
        return resampled_jpeg(height, width, 0x12, **options)
    if kind == "grey":
        return encode(picture(height, width), mode="L", **options)
    return encode(picture(height, width), subsampling=kind, **options)


def crop_and_resize(pixels, box, size, interpolation="bilinear"):
    top, left, height, width = box
    crop = Image.fromarray(pixels).crop((left, top, left + width, top + height))
    return np.array(crop.resize(size[::-1], Image.Resampling[interpolation.upper()]))


def in_two_passes(pixels, box, size, interpolation="bilinear"):
    """Across, then down. Given both at once, newer Pillows pick the cheaper order, which rounds differently."""
    across = crop_and_resize(pixels, box, (box[2], size[1]), interpolation)
    return crop_and_resize(across, (0, 0, box[2], size[1]), size, interpolation)


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


def largest_gap(first, second):
    """The Kolmogorov-Smirnov statistic of two samples."""
    values = np.concatenate([first, second])
    shares = [np.searchsorted(np.sort(sample), values, "right") / len(sample) for sample in (first, second)]
    return np.abs(shares[0] - shares[1]).max()


def write(path, fields, samples, **options):
    DatasetWriter(path, fields, **{"num_workers": 1, "progress": False, **options}).from_indexed_dataset(samples)
    return path


def run(batch, *stages, seed=0, **options):
    """What the stages make of a batch."""
    from betonlite import ExternalSource, Pipeline  # late, since the writer's tests do without torch

    with Pipeline({"x": [ExternalSource(), *stages]}, seed=seed, **options) as pipeline:
        return pipeline.run(x=batch)[0]


def stored_bytes(reader, sample, field="image"):
    return reader._dataset.value_bytes(reader._dataset.columns[field], sample).tobytes()


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def routes(loader):
    """How many of its images went which way on the GPU."""
    return loader._gpu_memory.tally.routes


def code_in(page):
    return "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S))
