"""Where to compute when nobody has said."""

import torch


def present_device() -> torch.device:
    """The machine's accelerator, or else its CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def default_device() -> torch.device:
    """For our commands. Apple's MPS must be asked for: it comes unchosen with torch, and lacks some operators."""
    device = present_device()
    return torch.device("cpu") if device.type == "mps" else device
