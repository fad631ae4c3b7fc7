"""The things that only some stages can do. Each has a small type.

An ability that depends on the input is frozen data in the stage's `StagePlan`: `Fusion` and `Upload`. One that other
pipelines must know of without planning the stage is a base class.
"""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable
from dataclasses import dataclass

from .._render.recipe import Recipe
from .._render.target import RenderTarget
from .context import Context
from .geometry import Geometry, Size

# A user's Python runs under this lock, since it may keep state, or seed a global generator and then draw from it.
user_code_lock = threading.RLock()


@dataclass(frozen=True)
class Fusion:
    """Says that a stage can be done by the renderer, while it decodes, instead of in a pass of its own.

    Attributes:
        add_to_recipe: Returns the recipe with this stage's part filled in. It is None if the stage's output spec
            says all that the stage does, as for a change of layout.
        is_worth_a_new_recipe: Whether fusing is so much faster that finished pixels should be rendered once more.
        is_edit: Whether it adds an `Edit`, and so can fuse only into a recipe that has `edits`.
    """

    add_to_recipe: Callable[[Recipe, Context], Recipe] | None = None
    is_worth_a_new_recipe: bool = False
    is_edit: bool = False


@dataclass(frozen=True)
class Upload:
    """Says that a stage puts a host batch on a device, on a stream of its own, and returns a `PendingTensor`.

    Such a stage may run ahead of the training loop. All other work on a device waits for `next()`, so that it joins
    the caller's stream.

    Attributes:
        render_target: Where to render if the stage fuses, so that the pixels end up on the device.
    """

    render_target: RenderTarget


@dataclass(frozen=True)
class GeometryPlan:
    """How a stage will move the pixels of images of one size.

    Attributes:
        size: The (height, width) of its output.
        draw: Returns the geometry for a batch. Of the context it may use only `ids` and `uniform`, because masks and
            boxes call it too, and must get the same result.
        padding_mode: How it fills a window that overhangs the image. It is None if no window can.
        may_flip: Whether it can mirror an image, or turn it upside down.
    """

    size: Size
    draw: Callable[[Context], Geometry]
    padding_mode: str | None = None
    may_flip: bool = False


class MovesPixels:
    """A transform after which masks and boxes no longer lie on the image. Unless it `HasGeometry`, they refuse it."""

    def _moves_pixels(self) -> bool:
        """Override this if the answer depends on the stage's arguments."""
        return True


class HasGeometry(MovesPixels, abc.ABC):
    """A transform that crops, resizes or flips, and describes that as data. Masks and boxes follow it."""

    @abc.abstractmethod
    def _plan_geometry(self, size: Size) -> GeometryPlan:
        """Plan for images of this (height, width), or raise ValueError. The stage's own `_plan` uses it too."""


class TakesTargets(MovesPixels):
    """A transform that is handed the masks and boxes that follow its pipeline, and moves them itself.

    Attributes:
        as_list: Whether it hands masks back as a list, and not stacked.
    """

    as_list: bool


class FollowsImages:
    """A decoder of targets, which lie on the images of the pipeline that `follows` names or finds."""

    follows: str | bool


class RunsUserCode:
    """A stage whose output may not be as planned. The stages after it are planned from the batch that really came."""


class TakesRagged:
    """A transform that takes samples of varying length, which a `RaggedSpec` describes."""


class TakesAnySize:
    """A transform that, directly after SimpleRGBImageDecoder, takes a recipe for whole images of several sizes."""


def moves_pixels(stage: object) -> bool:
    return isinstance(stage, MovesPixels) and stage._moves_pixels()
