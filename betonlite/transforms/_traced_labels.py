"""Labels that remember which objects they belong to when they are indexed.

torchvision's SanitizeBoundingBoxes drops objects from the boxes, labels and masks, but not from keypoints or further
values, and it does not say which it dropped. It indexes the labels, though, as a user's own function does. So the
labels that come back tell which rows of the other values are to be kept. Any other operation returns untraced values.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


class _TracedArray(np.ndarray[Any, Any]):
    rows: Any = None

    def __getitem__(self, index: Any) -> Any:
        picked = np.asarray(self)[index]
        return traced(picked, self.rows[index]) if self.rows is not None and picked.ndim == 1 else picked

    def copy(self, order: Any = "C") -> Any:
        return traced(np.array(self), self.rows) if self.rows is not None else np.array(self, order=order)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Have arithmetic and reductions return what they would for a plain array."""
        if array is self:  # The operation was in place.
            return self
        return np.asarray(array) if array.ndim else np.asarray(array)[()]


class _TracedTensor(torch.Tensor):
    # As for a Parameter, operations return plain tensors. Otherwise they could not be mixed with tv_tensors.
    __torch_function__ = torch.nn.Parameter.__torch_function__
    rows: Any

    def __getitem__(self, index: Any) -> Any:
        picked = self.as_subclass(torch.Tensor)[index]
        return traced(picked, self.rows[index]) if picked.ndim == 1 else picked

    def clone(self, **options: Any) -> Any:
        return traced(self.as_subclass(torch.Tensor).clone(**options), self.rows)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()


def traced(labels: Any, rows: Any = None) -> Any:
    """Return a view of (N,) labels, an array or a tensor, that knows each one's row among the sample's objects."""
    view: Any
    if isinstance(labels, torch.Tensor):
        view = labels.as_subclass(_TracedTensor)
        view.rows = torch.arange(len(labels)) if rows is None else rows
    else:
        view = labels.view(_TracedArray)
        view.rows = np.arange(len(labels)) if rows is None else rows
    return view


def rows_of(labels: Any) -> NDArray[np.int64] | None:
    """Return the rows that these labels were picked from, or None if that is not known."""
    is_traced = isinstance(labels, _TracedArray | _TracedTensor) and labels.rows is not None
    return np.asarray(labels.rows) if is_traced else None
