"""Time libraries on one workload, in turns.

A shared machine's speed drifts within seconds. So each pass of a peer runs between two passes of betonlite, and gives a
ratio of its own. The figure that counts is the median of those ratios, which one slow pass does not move.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from . import probes
from .contestants import MODULES, Builder
from .data import Setting
from .isolation import Isolated

_SHORT_PASS_SECONDS = 2  # A peer whose pass is shorter than this gets two passes in a round.


class Results(NamedTuple):
    """Each library's images a second in each pass, and for each pass of a peer the reference's ratio to it."""

    rates: dict[str, list[float]]
    ratios: dict[str, list[float]]


def is_installed(library: str) -> bool:
    """Return whether a library can be imported. Words after a comma, as in "betonlite, alone", are ignored."""
    name, _, _ = library.partition(",")
    try:
        return importlib.util.find_spec(MODULES[name]) is not None
    except ModuleNotFoundError:
        return False


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def describe_rates(library: str, rates: Sequence[float]) -> str:
    return f"  {library:<24}{statistics.median(rates):>9,.0f} images/s  ({min(rates):,.0f} to {max(rates):,.0f})"


def describe_ratios(ratios: Sequence[float], target: float | None) -> str:
    """Return the median, the quartiles and the whole range of some ratios, and the verdict on the median."""
    median = statistics.median(ratios)
    text = f"{median:.2f}x"
    if len(ratios) > 1:
        lower, _, upper = statistics.quantiles(ratios, method="inclusive")
        text += f" (middle half {lower:.2f} to {upper:.2f}, all {len(ratios)} {min(ratios):.2f} to {max(ratios):.2f})"
    return f"{text}, target {target:g}x: {verdict(median >= target)}" if target else text


def race(build: Builder, workload: str, targets: Mapping[str, float | None], setting: Setting, rounds: int) -> None:
    """Print betonlite's rate, then each peer's from the fastest on. `targets` has the ratio aimed for, if any."""
    peers = list(filter(is_installed, targets))
    rates, ratios = measure_in_turns(build, "betonlite", peers, workload, setting, rounds)
    print(workload)
    print(describe_rates("betonlite", rates["betonlite"]))
    for peer in sorted(peers, key=lambda peer: statistics.median(ratios[peer])):
        print(f"{describe_rates(peer, rates[peer]):<68}{describe_ratios(ratios[peer], targets[peer])}")
    for peer in targets:
        if peer not in peers:
            print(f"  {peer:<24}not installed")


def measure_in_turns(
    build: Builder, reference: str, peers: list[str], workload: str, setting: Setting, rounds: int
) -> Results:
    """Time passes of the peers, with a pass of `reference` before and after each."""
    results = Results({library: [] for library in (reference, *peers)}, {peer: [] for peer in peers})
    with _warmed_up(build, [*peers, reference], workload, setting) as processes:

        def time_pass(library: str) -> probes.Timing:
            timing: probes.Timing = next(processes[library])
            results.rates[library].append(timing.rate)
            return timing

        def compare(peer: str) -> float:
            """Record one ratio, and return the seconds that the peer's pass took."""
            timing = time_pass(peer)
            time_pass(reference)
            before_and_after = results.rates[reference][-2:]
            results.ratios[peer].append(statistics.mean(before_and_after) / timing.rate)
            return timing.seconds

        time_pass(reference)
        for _ in range(rounds):
            seconds = {peer: compare(peer) for peer in peers}
            for peer in peers:
                if seconds[peer] < _SHORT_PASS_SECONDS:
                    compare(peer)
            if not peers:
                time_pass(reference)
    return results


@contextlib.contextmanager
def _warmed_up(build: Builder, libraries: list[str], workload: str, setting: Setting) -> Iterator[dict[str, Isolated]]:
    """Give each library a process of its own, in which a first pass has compiled and has filled the page cache."""
    with contextlib.ExitStack() as stack:
        processes = {}
        for library in libraries:
            process = Isolated(setting.folder / f"{library}.log", probes.passes, build, library, workload, setting)
            processes[library] = stack.enter_context(process)
            # Setting up writes files that libraries share, so they do it one at a time. First passes may overlap.
            next(process)
            process.resume()
        for process in processes.values():
            process.result()
        if hasattr(os, "sync"):
            os.sync()
        yield processes
