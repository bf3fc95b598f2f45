"""What every benchmark shares: its rows, its clock and the machine's matrix speed."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

# Set by run.py, which says what they are.
DATA = Path()
PEER: Path | None = None
GGUF: Path | None = None


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    baseline: str | None = None
    baseline_seconds: float | None = None
    floor_seconds: float | None = None
    note: str = ""
    peak_bytes: int | None = None  # for work in another process


def device() -> "torch.device":
    from dhpv.devices import present_device  # late, since some topics are timed without torch

    return present_device()


def now() -> float:
    """The clock, once the device has done all that it was given."""
    if "torch" in sys.modules and device().type != "cpu":
        sys.modules["torch"].accelerator.synchronize()
    return time.perf_counter()


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of `repeats` runs, which leaves out warming up and most of the noise."""
    times = []
    for _ in range(repeats):
        began = now()
        work()
        times.append(now() - began)
    return min(times)


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@cache
def matrix_speed() -> float:
    """FLOP/s of a large float32 product by the faster kernel. The floor of any work is its FLOP at this speed."""
    import torch

    from dhpv.packing import onednn_linear

    square = torch.randn(2048, 2048, device=device())
    kernels = torch.nn.functional.linear, onednn_linear
    return 2 * 2048**3 / min(best_time(partial(kernel, square, square, None), repeats=8) for kernel in kernels)
