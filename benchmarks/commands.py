"""Whole commands, from a cold start, against the imports that any such program needs."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import timing
from timing import Row, best_time

from dhpv.processing.photos import find_photos

IMPORTS = "import torch; from transformers import AutoModel, AutoProcessor, PreTrainedModel"


def seconds(*command: object) -> float:
    return best_time(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True), repeats=2)


def measure() -> Iterator[Row]:
    dhpv, stanford = Path(sys.executable).with_name("dhpv"), timing.DATA / "stanford"
    imports = seconds(sys.executable, "-c", IMPORTS)
    yield Row(
        "dhpv describe, one photo", seconds(dhpv, "describe", find_photos(stanford / "images")[0]), "imports", imports
    )
    results = timing.DATA / "published" / "ora_test.json"
    scoring = seconds(dhpv, "score", results, "--references", stanford, "--metrics", "cider,bleu,rouge_l")
    yield Row("dhpv score, the test set", scoring, "imports", imports)
