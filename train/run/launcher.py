"""The `accelerate launch` that started this process, if one did."""

import os
import re

import psutil


def find_launcher() -> psutil.Process | None:
    try:
        parent = psutil.Process(os.getppid())
        return parent if re.search(r"accelerate\S*[ .-]launch", " ".join(parent.cmdline())) else None
    except psutil.Error:
        return None


def launcher_chose_one_thread() -> bool:
    """It sets OMP_NUM_THREADS=1 unless told otherwise, which suits only processes that feed GPUs."""
    if os.environ.get("OMP_NUM_THREADS") != "1" or not (launcher := find_launcher()):
        return False
    try:
        command, environment = " ".join(launcher.cmdline()), launcher.environ()
    except psutil.Error:
        return False
    return "OMP_NUM_THREADS" not in environment and not re.search("--num.cpu.threads", command)
