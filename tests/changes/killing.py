"""Run as a script: makes one change again and again, and is killed one step later each time, until it gets through.

It prints a line of JSON for each try: what the dataset then holds, and what it holds once the change is made again.
"""

import gc
import json
import os
import shutil
import signal
import sys
import zlib

sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))

from remote.fixtures import samples

import betonlite
from betonlite._storage.remote.folder import RemoteFolder
from betonlite.fields import FloatField
from changes.contents import QUIET, contents

CHANGES = {
    "append": lambda name: betonlite.append(name, samples(4, 50), shards=2, **QUIET),
    "add_column": lambda name: betonlite.add_column(name, "score", FloatField(), range(10), **QUIET),
    "delete": lambda name: betonlite.delete_samples(name, [1, 7]),
    "compact": lambda name: betonlite.compact(name, shard_bytes=1, **QUIET),
    "prune": betonlite.prune,
}
FILE_EVENTS = ("open", "os.link", "os.rename", "os.remove", "os.mkdir", "os.utime")


def die_at(step, name):
    """Kill this process before its step of this number. A step is a request that changes something, or a file's use."""
    own_id = os.getpid()

    def count():
        nonlocal step
        step -= 1
        if step < 0 and os.getpid() == own_id:
            os.kill(own_id, signal.SIGKILL)

    def on_event(event, arguments):
        is_writing = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in FILE_EVENTS and is_writing and name in str(arguments[0]):
            count()

    real_change, real_sync = RemoteFolder._change, os.fsync
    RemoteFolder._change = lambda *arguments: (count(), real_change(*arguments))[1]
    os.fsync = lambda descriptor: (name.startswith("s3:") or count(), real_sync(descriptor))[1]
    sys.addaudithook(on_event)


def state_of(name):
    """Return a checksum of every version that is listed."""
    versions = betonlite.list_versions(name)
    return {version.number: zlib.crc32(repr(contents(name, version.number)).encode()) for version in versions}


def copy_of(source, place, step):
    name = f"{place}/try {step}"
    if not place.startswith("s3:"):
        return shutil.copytree(source, name)
    folder = betonlite._dataset.versions.history.folder_at(name, None)
    for parent, _, files in os.walk(source):
        for file in files:
            with open(os.path.join(parent, file), "rb") as opened:
                folder.write(os.path.relpath(opened.name, source), opened.read())
    return name


def main(change, source, place):
    betonlite._writing.filling.load_kernels(betonlite.Reader(source).handlers)
    gc.freeze()  # A collection in a child would otherwise touch, and so copy, every page that it shares.
    for step in range(200):
        name = copy_of(source, place, step)
        before = state_of(name) if step == 0 else None
        if (child := os.fork()) == 0:
            die_at(step, name)
            CHANGES[change](name)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        after = again = state_of(name)
        if change == "prune" or len(after) == len(betonlite.list_versions(source)):
            CHANGES[change](name)
            again = state_of(name)
        print(json.dumps({"status": status, "before": before, "after": after, "again": again}))
        if status != -signal.SIGKILL:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
