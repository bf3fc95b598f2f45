"""The device that `--device` names."""

import torch

from dhpv.devices import default_device


def usable_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or default_device()).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"the device {name!r} cannot be used: {str(error).splitlines()[0]}") from error
