"""Undoing two defaults that slow down training on a CPU."""

import ctypes
import os
import platform
import re

import psutil

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc hands each step's large tensors back to the system, and the next step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in ((M_TRIM_THRESHOLD, 1 << 30), (M_MMAP_THRESHOLD, 1 << 27)):
            ctypes.CDLL(None).mallopt(parameter, size)


def launcher_chose_one_thread() -> bool:
    """`accelerate launch` sets OMP_NUM_THREADS=1 unless told otherwise, which suits only processes that feed GPUs."""
    if os.environ.get("OMP_NUM_THREADS") != "1":
        return False
    try:
        parent = psutil.Process(os.getppid())
        command, environment = " ".join(parent.cmdline()), parent.environ()
    except psutil.Error:
        return False
    is_launcher = re.search(r"accelerate\S*[ .-]launch", command) is not None
    return is_launcher and "OMP_NUM_THREADS" not in environment and not re.search("--num.cpu.threads", command)


def usable_cores() -> int:
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical
