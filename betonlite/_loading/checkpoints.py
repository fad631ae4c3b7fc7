"""How far a loader has come, and that as a state that can be saved."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from .._util import checks
from .batch_plan import BatchPlan
from .schedules import Leg

_VERSION = 1
_COUNTS = ("epoch", "position", "ranks", "window_bytes")
_OPTIONAL_COUNTS = ("announced_epoch", "order_digest")  # A state leaves these out where they are None.

# An iterator calls this with the number of batches that it has delivered, and whether the loop has seen its end.
OnProgress = Callable[[int, bool], None]


@dataclass(frozen=True)
class Checkpoint:
    """Where the next undelivered batch starts.

    Attributes:
        position: The first position of the epoch's order that no rank has taken. With `legs`, it is the number of
            steps that have been taken.
        order: The order's kind, and a digest of the samples that it draws from. Like `ranks`, `window_bytes` and
            `order_digest`, it fixes the order, and so matters only within an epoch.
        ranks: The number of ranks that the order was made for.
        window_bytes: The size of a window of quasi-random order.
        announced_epoch: The latest epoch that a training loop has told the loader's views, if any has.
        order_digest: A checksum of what a user's sampler drew.
        legs: How the epoch's batches have been formed so far, with buckets or a batch sampler.
    """

    epoch: int
    position: int = 0
    order: str = ""
    ranks: int = 1
    window_bytes: int = 0
    announced_epoch: int | None = None
    order_digest: int | None = None
    legs: tuple[Leg, ...] = ()

    @property
    def epoch_key(self) -> int:
        """The number that keys the epoch's order and augmentations, together with the seed.

        A loop may go through a loader several times in one of its own epochs, as Lightning does with the shorter of
        two. Those further passes get keys of their own, since the loop will announce their numbers later.
        """
        if self.announced_epoch is None or self.epoch <= self.announced_epoch:
            return self.epoch
        further_passes = self.epoch - self.announced_epoch
        return (further_passes << 32) + self.announced_epoch

    def start_of(self, epoch: int) -> Checkpoint:
        return Checkpoint(epoch, announced_epoch=self.announced_epoch)


class Progress:
    """A loader's checkpoint, as its latest iterator moves it on.

    Attributes:
        next_epoch: The epoch that the next iter() takes, unless the loader is resuming.
        is_resuming: If so, every iter() starts from `checkpoint`, until one has delivered a batch.
        is_from_state: While resuming, whether `checkpoint` was loaded, or only its epoch was set.
    """

    def __init__(self) -> None:
        self.next_epoch = 0
        self.checkpoint = Checkpoint(0)
        self.is_resuming = False
        self.is_from_state = False
        self._latest_iterator: object = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest_iterator": None}

    @property
    def follows_an_iterator(self) -> bool:
        """Whether an iterator has been made, and no other epoch or state has been chosen since."""
        return self._latest_iterator is not None

    def skip_to(self, epoch: int) -> None:
        """Set the epoch for the next iter() alone. Naming the epoch that is about to be resumed changes nothing."""
        epoch = checks.integer("The epoch", epoch, 0)
        is_replay = epoch <= self.next_epoch
        self.next_epoch = epoch
        if not (self.is_resuming and epoch == self.checkpoint.epoch):
            # A replay keeps the announced epoch, since that was part of its key.
            self.checkpoint = self.checkpoint.start_of(epoch) if is_replay else Checkpoint(epoch)
            self.is_resuming = False
            self._latest_iterator = None

    def resume_from(self, checkpoint: Checkpoint, *, is_from_state: bool) -> None:
        self.checkpoint = checkpoint
        self.next_epoch = checkpoint.epoch
        self.is_resuming = True
        self.is_from_state = is_from_state
        self._latest_iterator = None

    def begin(self, start: Checkpoint, plan: BatchPlan) -> OnProgress:
        """Return the function through which a new iterator reports its batches. Only the latest one's reports count."""
        self.checkpoint = start
        self.next_epoch = start.epoch + 1
        self._latest_iterator = iterator = object()
        was_resuming = self.is_resuming
        batch_count = plan.batch_count
        fixed = (start.order, start.ranks, start.window_bytes, start.announced_epoch, plan.order_digest, plan.legs)

        def on_progress(batches: int, has_stopped: bool) -> None:
            if self._latest_iterator is not iterator:
                return
            if not (batches or has_stopped):  # The first batch was interrupted.
                self.checkpoint = start
                self.is_resuming = was_resuming
                return
            self.is_resuming = False
            position = plan.position_after(batches)
            # With unequal shares, another rank may still have a step to take.
            are_all_ranks_done = plan.has_equal_shares or has_stopped or plan.is_over_after(batches)
            if batches == batch_count and are_all_ranks_done:
                self.checkpoint = start.start_of(start.epoch + 1)
            else:
                self.checkpoint = Checkpoint(start.epoch, position, *fixed)

        return on_progress

    def state(self, dataset_identity: str, seed: int) -> dict[str, Any]:
        checkpoint = self.checkpoint if self.checkpoint.position else self.checkpoint.start_of(self.checkpoint.epoch)
        values = {name: value for name, value in asdict(checkpoint).items() if value is not None}
        if legs := values.pop("legs"):
            values["legs"] = [leg._asdict() for leg in legs]
        return {"version": _VERSION, "dataset": dataset_identity, "seed": seed, **values}


class SavedState(NamedTuple):
    dataset_identity: str
    seed: int
    checkpoint: Checkpoint


def parse_state(state: Mapping[str, Any]) -> SavedState:
    if isinstance(state, Mapping) and state.get("version", _VERSION) != _VERSION:
        raise ValueError(f"The state is of version {state['version']}, from a newer betonlite. Upgrade betonlite.")
    if not isinstance(state, Mapping) or not {"dataset", "seed", "order", *_COUNTS} <= state.keys():
        raise ValueError(f"This is not what Loader.state_dict() returns: {state!r:.200}.")
    names = [name for name in (*_COUNTS, *_OPTIONAL_COUNTS) if name in state]
    counts: dict[str, Any] = {name: checks.integer(f"The state's {name}", state[name], 0) for name in names}
    checkpoint = replace(Checkpoint(0, order=str(state["order"])), **counts, legs=_parse_legs(state.get("legs", ())))
    return SavedState(str(state["dataset"]), checks.integer("seed", state["seed"]), checkpoint)


def _parse_legs(legs: Any) -> tuple[Leg, ...]:
    try:
        return tuple(
            Leg(
                first_step=checks.integer("first_step", leg["first_step"], 0),
                ranks=checks.integer("ranks", leg["ranks"], 1),
                batch_size=checks.integer("batch_size", leg["batch_size"], 1),
                drop_last=bool(leg["drop_last"]),
                exactly_once=bool(leg["exactly_once"]),
            )
            for leg in legs
        )
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"The state's legs are not what Loader.state_dict() returns: {legs!r:.200}.") from None
