"""What every benchmark shares: its rows, its clock and the machine's matrix speed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Set by run.py: the folder that holds stanford/ and published/, and a checkout of the peer.
DATA = Path()
PEER: Path | None = None


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    baseline: str | None = None
    baseline_seconds: float | None = None
    floor_seconds: float | None = None
    note: str = ""


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of `repeats` runs, which leaves out warming up and most of the noise."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


@cache
def matrix_speed() -> float:
    """FLOP/s of a large float32 matrix product. The floor of any work is its FLOP at this speed."""
    import torch

    square = torch.randn(2048, 2048)
    return 2 * 2048**3 / best_time(lambda: square @ square, repeats=8)
