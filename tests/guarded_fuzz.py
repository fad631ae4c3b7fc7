"""Feed the kernels mutated JPEGs and indexes, with an unreadable page hard against every buffer.

Usage: guarded_fuzz.py ROUNDS [SEED]. A stray access kills the process. Prints how the rounds ended.
"""

import ctypes
import faulthandler
import json
import math
import mmap
import random
import sys
from collections import Counter

import numpy as np
from helpers import KINDS, decode, jpeg_of_kind

from betonlite._format.jpeg import inspect_jpeg
from betonlite._kernels.augment import operations
from betonlite._kernels.jpeg.acceptance import jpeg_status
from betonlite._kernels.jpeg.block_finder import BLOCK_FINDER
from betonlite._kernels.jpeg.indexer import NEEDS_ROOM, index_jpeg
from betonlite._kernels.jpeg.refusals import ACCEPTED, REASONS
from betonlite._kernels.jpeg.state import JPEG_STATE, fill_constant_tables
from betonlite._kernels.render.batch import render_jobs
from betonlite._kernels.render.canvas import DECLINED, DONE, JOB
from betonlite._kernels.render.store import OUTPUT
from betonlite._render.placement import place


class Guarded:
    def __init__(self, pages):
        self.whole = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
        for page in (0, pages + 1):
            address = ctypes.c_void_p(self.whole.ctypes.data + page * mmap.PAGESIZE)
            if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0):
                raise OSError("mprotect failed")
        self.inside = self.whole[mmap.PAGESIZE : -mmap.PAGESIZE]

    def take(self, size):
        """`size` bytes against one guard or the other."""
        return self.inside[:size] if random.random() < 0.3 else self.inside[len(self.inside) - size :]

    def holding(self, data):
        room = self.take(len(data))
        room[:] = np.frombuffer(data, np.uint8)
        return room


def mutated(data, header_size):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        if not data:
            break
        at = random.randrange(min(header_size, len(data)) if random.random() < 0.4 else len(data))
        span, kind = random.choice([1, 2, 30, 3000]), random.randrange(6)
        if kind < 2:
            data[at] = random.choice(
                [0, 1, 0xFF, 0x11, 0x22, data[at] ^ (1 << random.randrange(8)), random.randrange(256)]
            )
        elif kind == 2:
            data[at : at + span] = random.choice([b"\0", b"\xff\0", b"\xfe", b"\xff\xd0"]) * span
        elif kind == 3:
            data[at : at + span] = random.randbytes(len(data[at : at + span]))
        elif kind == 4:
            del data[at : at + span]
        else:
            del data[at:]
    return bytes(data)


def random_box(height, width):
    rows, columns = (random.choice([side, random.randint(1, side)]) for side in (height, width))
    return random.choice([0, height - rows]), random.choice([0, width - columns]), rows, columns


def augment(images, scratches):
    """Operations whose parameters are in range, on images of awkward sizes."""
    shape = random.randint(1, 40), random.randint(1, 70), random.choice([1, 3])
    levels, plan = images.holding(random.randbytes(math.prod(shape))), np.zeros((1, 1), operations.OPERATION)
    plan["code"], plan["amount"] = random.randint(0, operations.WARP_BILINEAR), random.choice([0.01, 0.5, 8])
    plan["radii"], plan["has_fill"] = [random.randrange(side) for side in shape[1::-1]], random.randrange(2)
    plan["matrix"] = [
        random.choice([plain, plain, random.randint(-99, 99), random.uniform(-2, 2)]) for plain in (1, 0, 0, 0, 1, 0)
    ]
    arguments, needed = (levels[None], np.array([shape], operations.SHAPE), plan, np.zeros(1, np.int64)), 1
    while needed:
        needed = operations.apply_operations(*arguments, scratches.take(needed))


def main(rounds, seed=0):
    random.seed(seed)
    seeds = [
        jpeg_of_kind(kind, *size, **options)
        for kind in KINDS
        for size in ((9, 11), (70, 150))
        for options in ({"quality": 100}, {"optimize": True}, {"restart_marker_blocks": 3})
    ]
    seeds += [jpeg_of_kind(kind, 130, 150, quality=100) for kind in KINDS]  # Only long scans are indexed by scouts.
    seeds = [(jpeg, inspect_jpeg(jpeg).seek_index, decode(jpeg)) for jpeg in seeds]
    inputs, outputs, scratches, states, finders = (Guarded(1024) for _ in range(5))
    state = states.inside[-JPEG_STATE.itemsize :].view(JPEG_STATE)
    fill_constant_tables(state)
    finder = finders.inside[-BLOCK_FINDER.itemsize :].view(BLOCK_FINDER)
    ends, spare = Counter(), np.empty(1 << 18, np.uint8)  # for the other views of an image

    def render(data, index, is_jpeg, shape, box, size, form):
        source, (element, interpolation, flip, other_boxes, rectangle) = inputs.holding(data + index), form
        out = outputs.take(size[0] * size[1] * 3 * (1, 4, 2, 2)[element])
        image, targets = (
            (source.ctypes.data, len(data), len(index), is_jpeg, *shape),
            [spare] * len(other_boxes) + [out],
        )
        boxes, tables = np.array([*other_boxes, box]), [0] * len(targets)
        if rectangle:
            boxes, placement = place(boxes, np.array([rectangle] * len(boxes)), size, interpolation, None)
            tables = [table.ctypes.data for table in placement.table]
        jobs = np.array([(*image, *own, flip) for own in boxes], JOB)
        output = np.array(
            [
                (target.ctypes.data, *size, element, interpolation, flip, table, 0x102030, 0, 1)
                for target, table in zip(targets, tables, strict=True)
            ],
            OUTPUT,
        )
        result = 1
        while result not in (DONE, DECLINED):  # scratch is never larger than the kernel asks for
            _, result = render_jobs(jobs, np.zeros(1, np.int64), -1, output, state, scratches.take(result))
        return out.tobytes() if result == DONE else None

    for _ in range(rounds):
        faulthandler.dump_traceback_later(120, exit=True)  # a hang; the first round may compile
        jpeg, index, pixels = random.choice(seeds)
        box, shape = random_box(*pixels.shape[:2]), pixels.shape[:2]
        size = random.choice([box[2:], (random.randint(7, 50), random.randint(7, 50))])
        other_boxes = [random_box(*shape) for _ in range(random.choice([0, 0, 1, 3]) if min(size) >= 7 else 0)]
        sides = random.randint(7, 150), random.randint(7, 150)
        places = [random.randrange(1 - side, room) for side, room in zip(sides, size, strict=True)]
        rectangle = random.choice([None, (*places, *sides)])  # where a resized box lies, to be cut off and padded
        view = shape, box, size, (random.randrange(4), random.randrange(3), random.randrange(2), other_boxes, rectangle)
        before = render(jpeg, index, True, *view)

        target = random.choice(["raw", "jpeg", "jpeg without index", "index", "indexer"])
        damaged = mutated(jpeg, jpeg.index(b"\xff\xda") + 14)
        if target == "raw":
            result = render(pixels.tobytes(), b"", False, *view)
        elif target == "indexer":
            source, found, needed = inputs.holding(damaged), NEEDS_ROOM, 0
            while found == NEEDS_ROOM and needed <= len(outputs.inside):
                found, needed = index_jpeg(state, finder, source.ctypes.data, len(source), outputs.take(needed))
            result = needed or None
            assert jpeg_status(state, source.ctypes.data, len(source), *shape) in (ACCEPTED, *REASONS)
        elif target == "index":
            result = render(jpeg, mutated(index, 4), True, *view)
        else:
            result = render(damaged, index if target == "jpeg" else b"", True, *view)
        ends[f"{target} {'declined' if result is None else 'done'}"] += 1

        augment(outputs, scratches)
        assert before is not None
        assert render(jpeg, index, True, *view) == before, "damage leaked into the next image"
    print(json.dumps(ends))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
