"""Tell whether a target was drawn on the upright image, or on the pixels as its file has them.

Labelling tools show an image upright by its EXIF orientation, while scripts that use Pillow do not.
"""

from __future__ import annotations

from .._format.encoded_chunk import ImageChange
from ..fields._orientation import UPRIGHT, turned_size


def check_frame_is_known(what: str, size: tuple[int, int] | None, change: ImageChange, is_drawn_upright: bool) -> None:
    """Raise ValueError if the image is turned, and neither the target's `size` nor the user says how it was drawn."""
    size_tells = size is not None and turned_size(change.given_size, change.orientation) != change.given_size
    if change.orientation != UPRIGHT and not (size_tells or is_drawn_upright):
        raise ValueError(
            f"the image has the EXIF orientation {change.orientation}, and {what} would fit it turned or not. "
            "Pass --drawn-upright if it was labelled as a viewer shows it, or else --no-exif-orientation"
        )


def from_upright(change: ImageChange) -> ImageChange:
    """Return what remains of a change for a target that lies on the upright image."""
    return ImageChange(turned_size(change.given_size, change.orientation), UPRIGHT, change.stored_size)
