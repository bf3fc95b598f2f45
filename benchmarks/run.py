"""Print one table of ratios: python benchmarks/run.py --data FOLDER [--peer CHECKOUT] [--gguf FOLDER] [TOPIC...]"""

import argparse
import importlib
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import timing

TOPICS = (
    "starter",
    "hundreds",
    "llama_cpp",
    "reward_step",
    "policy",
    "word_rewards",
    "regions",
    "pipelines",
    "scoring",
    "loading",
    "commands",
    "folders",
)
COLUMNS = ("work", "time", "baseline", "times as fast", "of the floor", "peak memory", "note")


def duration(seconds: float) -> str:
    return next(
        f"{seconds / unit:.3g} {name}"
        for unit, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= unit or unit == 1e-6
    )


def print_rows(topic: str, data: Path, peer: Path | None, gguf: Path | None) -> None:
    timing.DATA, timing.PEER, timing.GGUF = data, peer, gguf
    for row in importlib.import_module(topic).measure():
        peak = row.peak_bytes or timing.peak_bytes(resource.getrusage(resource.RUSAGE_SELF))
        cells = (
            row.work,
            duration(row.seconds),
            f"{row.baseline}: {duration(row.baseline_seconds)}" if row.baseline_seconds else "",
            f"{row.baseline_seconds / row.seconds:,.2f}" if row.baseline_seconds else "",
            f"{row.floor_seconds / row.seconds:.0%}" if row.floor_seconds else "",
            f"{peak / 1e9:.2f} GB",
            row.note,
        )
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path, help="the folder that holds stanford/ and published/")
    parser.add_argument("--peer", type=Path, help="a checkout of ruotianluo/ImageCaptioning.pytorch")
    parser.add_argument("--gguf", type=Path, help="a folder with the starter's base as model.gguf and mmproj.gguf")
    parser.add_argument("topics", nargs="*", default=TOPICS, help=f"some of {', '.join(TOPICS)}")
    arguments = parser.parse_args()

    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|", flush=True)
    for topic in arguments.topics:
        # A process for each topic, so that its peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(print_rows, topic, arguments.data, arguments.peer, arguments.gguf).result()
    print(f"\nMatrix speed: {timing.matrix_speed() / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
