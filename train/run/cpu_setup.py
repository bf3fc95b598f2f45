"""What training on a CPU needs to know and to change, to be fast."""

import ctypes
import os
import platform

import psutil

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc hands each step's large tensors back to the system, and the next step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in ((M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_THRESHOLD, 1 << 27)):
            ctypes.CDLL(None).mallopt(parameter, size)


def usable_cores() -> int:
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical
