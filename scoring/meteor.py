"""METEOR 1.5, through the official jar that pycocoevalcap carries.

The jar aligns each prediction with its references and prints counts. Its last step, from counts to a score, is done
here, since an interval needs that step for thousands of resamplings.
"""

import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from .tokenization import tokenize

# Left alone, Java would take its number format, letter case rules and encoding from the user's locale.
_JAVA_OPTIONS = ["-Xmx2G", "-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
_JAR_OPTIONS = ["-", "-", "-stdio", "-l", "en", "-norm"]

# The jar's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# Where the jar prints what. Each pair is (prediction, reference); a stage is a pair of content words, then of
# function words.
_WORDS, _FUNCTION_WORDS, _STAGES, _CHUNKS, _MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
_COUNTS = 23


def meteor_command() -> list[str]:
    """The command that starts the jar. Raises OSError, without loading it, if Java or the jar is missing."""
    package = find_spec("pycocoevalcap")
    folders = package.submodule_search_locations if package else None
    jars = [jar for folder in folders or [] if (jar := Path(folder, "meteor", "meteor-1.5.jar")).is_file()]
    if not jars:
        raise OSError("METEOR needs its official jar: pip install 'dhpv[meteor]'")
    java = shutil.which("java")
    # macOS has a `java` that only offers to install one.
    if not java or subprocess.run([java, "-version"], capture_output=True).returncode:
        raise OSError("METEOR needs Java, and there is no working `java` on the PATH")
    return [java, *_JAVA_OPTIONS, "-jar", str(jars[0]), *_JAR_OPTIONS]


def meteor_counts(predictions: list[str], references: list[list[str]]) -> np.ndarray:
    """Each prediction's counts against its best reference, (n, 23). Their sum gives the corpus's score."""
    requests = "".join(
        " ||| ".join(["SCORE", *(" ".join(tokenize(text)) for text in (*texts, prediction))]) + "\n"
        for prediction, texts in zip(predictions, references, strict=True)
    )
    jar = subprocess.run(meteor_command(), input=requests, capture_output=True, encoding="utf-8", errors="replace")
    rows = [numbers for line in jar.stdout.splitlines() if len(numbers := line.split()) == _COUNTS]
    if jar.returncode or len(rows) != len(predictions):
        cause = " ".join((jar.stderr or jar.stdout).split())[:300] or f"exit status {jar.returncode}"
        raise OSError(f"the METEOR jar stopped after {len(rows)} of {len(predictions)} predictions: {cause}")
    counts = np.array(rows, dtype=float)
    # A text that matches whole and in order is not fragmented, and adds no chunk to a corpus.
    counts[(counts[:, _MATCHED] == counts[:, _WORDS]).all(axis=1) & (counts[:, _CHUNKS] == 1), _CHUNKS] = 0
    return counts


def meteor_from_counts(counts: np.ndarray) -> np.ndarray:
    """METEOR from `meteor_counts` or sums of them: (m, 23) to (m, 1)."""
    stages = counts[:, _STAGES].reshape(-1, len(STAGE_WEIGHTS), 2, 2)
    matched = np.einsum("s,k,mskp->pm", STAGE_WEIGHTS, [DELTA, 1 - DELTA], stages)
    lengths = (DELTA * counts[:, _WORDS] + (1 - 2 * DELTA) * counts[:, _FUNCTION_WORDS]).T
    with np.errstate(invalid="ignore"):  # 0 / 0 where nothing matched, which scores 0
        precision, recall = matched / lengths
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = counts[:, _CHUNKS] / counts[:, _MATCHED].mean(axis=1)
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))[:, None]
