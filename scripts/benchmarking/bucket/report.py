"""Set up the server and the proxy, take the measurements, and print them beside their targets."""

from __future__ import annotations

import contextlib
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..data import Setting
from ..isolation import Isolated
from ..racing import verdict
from . import probes, proxy
from .addressing import prefix_of
from .peer_process import PeerProcess
from .server import HOW_TO_INSTALL, Server, running_server
from .workload import SAMPLE_COUNTS, Epoch

_PEERS = ("LitData", "Streaming")
_SAMPLES = SAMPLE_COUNTS["train"]
_A_FEW_REQUESTS = 5


class ColdEpoch(NamedTuple):
    """One timed epoch, and what the proxy and the server did for it."""

    epoch: Epoch
    traffic: proxy.Traffic
    serving_cpu_seconds: float


@dataclass(frozen=True)
class Rig:
    """The running server and its proxy. Datasets are written to the server's port, and read from the proxy's."""

    setting: Setting
    peers_python: Path | None
    server: Server
    proxy_process: Isolated
    proxy_port: int
    proxy_pid: int

    def traffic(self) -> proxy.Traffic:
        """Return the traffic so far, once it has stopped. What a loader fetches after its last batch counts too."""
        while True:
            earlier: proxy.Traffic = next(self.proxy_process)
            time.sleep(0.3)
            latest: proxy.Traffic = next(self.proxy_process)
            if latest == earlier:
                return latest

    def serving_cpu_seconds(self) -> float:
        return _cpu_seconds(self.server.pid) + _cpu_seconds(self.proxy_pid)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.setting.folder) as folder:
            yield Path(folder)

    @contextlib.contextmanager
    def probe(self, probe: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Isolated]:
        """Start one of betonlite's probes, with empty caches."""
        log = self.setting.folder / "stderr.log"
        with self.scratch() as caches, Isolated(log, probe, self.proxy_port, caches, *arguments, self.setting) as steps:
            yield steps

    @contextlib.contextmanager
    def peer_probe(self, probe: str, library: str, *arguments: Any) -> Iterator[tuple[PeerProcess, Path]]:
        """Start one of the peers' probes. Yield it and its folder, which is empty."""
        if self.peers_python is None:
            raise ValueError("The peers' Python was not given.")
        with self.scratch() as scratch:
            folder = scratch / "datasets"
            with PeerProcess(self.peers_python, scratch, self.proxy_port, probe, library, folder, *arguments) as steps:
                yield steps, folder


def report(setting: Setting, rounds: int, peers_python: Path | None) -> None:
    print(f"bucket: {_SAMPLES:,} samples on an S3 server, with {proxy.DELAY_SECONDS * 1000:.0f} ms added to a request")
    if sys.platform != "linux":
        print("  measured on Linux only")
        return
    weed = shutil.which("weed")
    if weed is None:
        print(f"  needs SeaweedFS's `weed` on PATH: {HOW_TO_INSTALL}")
        return
    with (
        running_server(os.path.abspath(weed), setting.folder / "seaweedfs") as server,
        Isolated(setting.folder / "proxy.log", proxy.serve, server.port) as proxy_process,
    ):
        rig = Rig(setting, peers_python, server, proxy_process, *next(proxy_process))
        with Isolated(setting.folder / "stderr.log", probes.write, server.port, setting) as writing:
            next(writing)
        _report_cold_epochs(rig, rounds)
        _report_cached_epochs(rig, rounds)
        _report_ranks(rig)
        _report_opening(rig, rounds)


def _report_cold_epochs(rig: Rig, rounds: int) -> None:
    peers = _PEERS if rig.peers_python else ()
    titles = {"betonlite": "betonlite", **{peer: f"{peer} {_write_peer(rig, peer)}" for peer in peers}}
    libraries = list(titles)
    measured: dict[str, list[ColdEpoch]] = {library: [] for library in libraries}
    for round_number in range(rounds):
        first = round_number % len(libraries)  # Each round starts with another library.
        for library in libraries[first:] + libraries[:first]:
            measured[library].append(_cold_epoch(rig, library))

    print("  a cold epoch, from making the loader; target 3x the faster peer")
    medians = {}
    for library, colds in measured.items():
        medians[library] = _print_rate(titles[library], [cold.epoch.seconds for cold in colds])
        first_batch = statistics.median(cold.epoch.first_batch_seconds for cold in colds)
        requests = statistics.median(cold.traffic.requests for cold in colds)
        megabytes = statistics.median(cold.traffic.reply_bytes for cold in colds) / 1e6
        serving = statistics.median(cold.serving_cpu_seconds for cold in colds)
        print(
            f"      first batch after {first_batch:.2f} s; {requests:,.0f} requests, {megabytes:,.0f} MB; "
            f"the server and the proxy took {serving:.2f} s of CPU"
        )
    if peers:
        faster = max(peers, key=medians.__getitem__)
        ratio = medians["betonlite"] / medians[faster]
        print(f"    {ratio:.2f}x {faster}: {verdict(ratio >= 3)}", flush=True)
    else:
        print("    no peers: run `scripts/install_bucket_peers FOLDER`, and pass `--bucket-python FOLDER/bin/python`")


def _write_peer(rig: Rig, library: str) -> str:
    """Put a peer's datasets into the bucket, and return its version."""
    jpeg_list = rig.setting.folder / "jpegs.txt"
    jpeg_list.write_text("\n".join(rig.setting.jpeg_files("jpeg")))
    with rig.peer_probe("write", library, jpeg_list) as (steps, folder):
        version: str = next(steps)
        for dataset in SAMPLE_COUNTS:
            rig.server.upload(folder / dataset, prefix_of(library, dataset))
    return version


def _cold_epoch(rig: Rig, library: str) -> ColdEpoch:
    """Time an epoch in a new process, so that nothing is left of an earlier one, in memory or on disk."""
    with contextlib.ExitStack() as stack:
        steps: Isolated | PeerProcess
        if library == "betonlite":
            steps = stack.enter_context(rig.probe(probes.cold_epoch))
        else:
            steps, _ = stack.enter_context(rig.peer_probe("cold_epoch", library, rig.setting.threads))
        next(steps)
        os.sync()  # Earlier writes could otherwise be flushed during this epoch.
        traffic = rig.traffic()
        cpu_seconds = rig.serving_cpu_seconds()
        epoch = Epoch(*next(steps))
        cpu_seconds = rig.serving_cpu_seconds() - cpu_seconds
        return ColdEpoch(epoch, rig.traffic() - traffic, cpu_seconds)


def _report_cached_epochs(rig: Rig, rounds: int) -> None:
    print("  a cached epoch; target 0.95 of a local file, and no request")
    with rig.probe(probes.cached_and_local_epochs, rounds) as steps:
        next(steps)
        os.sync()
        filled = rig.traffic()
        next(steps)
        opened = rig.traffic()
        seconds = next(steps)
        requests = (rig.traffic() - opened).requests
    ratio = _print_rate("cached", seconds["cached"]) / _print_rate("local file", seconds["local"])
    print(f"    {ratio:.2f}x: {verdict(ratio >= 0.95)}")
    opening = (opened - filled).requests
    print(f"    {requests} requests in all the epochs, after {opening} to open: {verdict(requests == 0)}", flush=True)


def _report_ranks(rig: Rig) -> None:
    print(f"  a cold epoch on {probes.RANKS} ranks, each with its own cache; target under 1.1 of the dataset fetched")
    with rig.probe(probes.epoch_on_each_rank) as steps:
        next(steps)
        before = rig.traffic()
        next(steps)
        traffic = rig.traffic() - before
    stored_bytes = rig.server.stored_bytes(prefix_of("betonlite", "train"))
    ratio = traffic.reply_bytes / stored_bytes
    fetched = f"{traffic.reply_bytes / 1e6:,.0f} MB of {stored_bytes / 1e6:,.0f}, in {traffic.requests:,} requests"
    print(f"    {fetched}: {ratio:.3f}: {verdict(ratio < 1.1)}", flush=True)


def _report_opening(rig: Rig, rounds: int) -> None:
    print(f"  a Loader on {probes.MANY_SHARDS:,} shards; target at most {_A_FEW_REQUESTS} requests, and under 2 s")
    requests = 0
    opening = []
    first_batch = []
    serving = []
    for _ in range(rounds):
        with rig.probe(probes.open_many_shards) as steps:
            next(steps)
            before = rig.traffic()
            opening.append(next(steps))
            opened = rig.traffic()
            requests = max(requests, (opened - before).requests)
            cpu_seconds = rig.serving_cpu_seconds()
            first_batch.append(next(steps))
            serving.append(rig.serving_cpu_seconds() - cpu_seconds)
    seconds = statistics.median(opening)
    judged = verdict(requests <= _A_FEW_REQUESTS and seconds < 2)
    print(f"    {requests:,} requests, {seconds:.2f} s: {judged}")
    print(
        f"    the first batch takes {statistics.median(first_batch):.2f} s more, and reads every shard's tables; "
        f"the server and the proxy took {statistics.median(serving):.2f} s of CPU",
        flush=True,
    )


def _print_rate(title: str, seconds: list[float]) -> float:
    """Print the images a second of some epochs, and return their median."""
    rates = [_SAMPLES / each for each in seconds]
    median = statistics.median(rates)
    print(f"    {title:<20}{median:>8,.0f} images/s  ({min(rates):,.0f} to {max(rates):,.0f})")
    return median


def _cpu_seconds(pid: int) -> float:
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = after_name[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")
