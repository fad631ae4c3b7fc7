from __future__ import annotations

import torch


def check_device(requested: torch.device | str | int) -> torch.device:
    """Parse a device, and say what to do if it is a GPU that this process cannot reach."""
    try:
        device = torch.device("cuda", requested) if isinstance(requested, int) else torch.device(requested)
    except RuntimeError:
        raise ValueError(f"{requested!r} is not a torch device, such as 'cpu' or 'cuda:0'.") from None
    if device.type != "cuda":
        return device
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call,unused-ignore]
        raise RuntimeError(f"Cannot use {device}: this torch was built without CUDA. Install a CUDA build of torch.")
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise RuntimeError(f"Cannot use {device}: torch sees {count} GPUs. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return device
