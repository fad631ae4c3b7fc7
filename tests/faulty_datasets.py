"""Datasets that fail. Spawned workers import this module, so it leaves out torch, which takes them seconds."""

import os
import signal
import time

from helpers import encode, picture

JPEGS = [encode(picture(48, 64, n)) for n in range(10)]
SAMPLES = list(zip(JPEGS, range(10), strict=True))


class Flawed:
    def __len__(self):
        return 300

    def __getitem__(self, n):
        if n == 4:
            raise KeyError("gone")
        return {0: (b"", 0), 5: (JPEGS[0], 2.5), 6: (JPEGS[0],)}.get(n, (b"junk" if n >= 90 else JPEGS[n % 10], n))


class Fatal:
    """Kills the process that looks at it."""

    def __array__(self, *_, **__):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)


class Faulty:
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 10

    def __getitem__(self, index):
        if index == 3:
            if self.fault == "exit":
                os._exit(7)
            return index, {"value": "text", "signal": Fatal()}[self.fault]
        if index > 3:
            time.sleep(600)  # beyond the test's timeout: the error must not wait for the other workers
        return index, index
