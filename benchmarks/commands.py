"""Whole commands, from a cold start, against the imports that any such program needs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import timing
from timing import Row

from dhpv.processing.photos import find_photos
from dhpv.train.run.cpu_setup import usable_cores

IMPORTS = "import torch; from transformers import AutoModel, AutoProcessor, PreTrainedModel"
DHPV = Path(sys.executable).with_name("dhpv")


def run(*command: object) -> tuple[float, int]:
    """Its seconds and its peak memory."""
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return time.perf_counter() - began, timing.peak_bytes(usage)


def busy_cores(*arguments: object) -> Row:
    """Beside one endless loop for each core."""
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(usable_cores())]
    try:
        (ours, peak), (one_thread, _) = run(DHPV, *arguments), run("env", "OMP_NUM_THREADS=1", DHPV, *arguments)
    finally:
        for loop in loops:
            loop.kill()
    return Row("dhpv describe, 3 photos, all cores busy", ours, "one thread", one_thread, peak_bytes=peak)


def measure() -> Iterator[Row]:
    stanford, results = timing.DATA / "stanford", timing.DATA / "published" / "ora_test.json"
    photos = find_photos(stanford / "images")
    imports, _ = min(run(sys.executable, "-c", IMPORTS) for _ in range(2))
    for work, arguments in {
        "dhpv describe, one photo": ["describe", photos[0]],
        "dhpv describe --model small, one photo": ["describe", photos[0], "--model", "small"],
        "dhpv score, the test set": ["score", results, "--references", stanford, "--metrics", "cider,bleu,rouge_l"],
    }.items():
        seconds, peak = min(run(DHPV, *arguments) for _ in range(2))
        yield Row(work, seconds, "imports", imports, peak_bytes=peak)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds, peak = run(DHPV, "describe", photos[0], "--picture", folder / "pictures")
        yield Row("dhpv describe --picture, one photo", seconds, peak_bytes=peak)
        yield busy_cores("describe", *photos[:3])
