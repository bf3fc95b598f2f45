"""ROUGE-L, from longest common subsequences that are found 64 reference words at a time."""

import numpy as np

from .compiling import compiled
from .ngrams import Texts

BETA = 1.2  # how much more recall counts than precision
BLOCK = 64


def rouge_l(
    candidates: Texts, images: np.ndarray, references: Texts, image_starts: np.ndarray, vocabulary_size: int
) -> np.ndarray:
    """The F-measure of each candidate's best precision and best recall among its image's references, (n,)."""
    precision, recall = np.zeros((2, len(images)))
    run_starts = np.flatnonzero(np.diff(images, prepend=-1, append=-1))
    _compare(*candidates, images, run_starts, *references, image_starts, vocabulary_size, precision, recall)
    return (1 + BETA**2) * precision * recall / np.where(recall > 0, recall + BETA**2 * precision, 1)


@compiled
def _compare(
    tokens: np.ndarray,
    starts: np.ndarray,
    images: np.ndarray,
    run_starts: np.ndarray,
    reference_tokens: np.ndarray,
    reference_starts: np.ndarray,
    image_starts: np.ndarray,
    vocabulary_size: int,
    precision: np.ndarray,
    recall: np.ndarray,
) -> None:
    places = np.zeros(vocabulary_size, np.uint64)  # bit i is set where a word is the block's i-th
    carries = np.zeros(len(tokens), np.uint8)
    common, lengths = np.zeros(len(images), np.int64), np.zeros(len(images), np.int64)
    for run in range(len(run_starts) - 1):
        rows, image = range(run_starts[run], run_starts[run + 1]), images[run_starts[run]]
        for reference in range(image_starts[image], image_starts[image + 1]):
            words = reference_tokens[reference_starts[reference] : reference_starts[reference + 1]]
            for offset in range(0, max(len(words), 1), BLOCK):
                block = words[offset : offset + BLOCK]
                for place in range(len(block)):
                    places[block[place]] |= np.uint64(1) << np.uint64(place)
                for row in rows:
                    found, lengths[row] = _advance(tokens, starts[row], starts[row + 1], places, carries, offset > 0)
                    common[row] += found
                for word in block:
                    places[word] = 0
            for row in rows:
                if lengths[row] == 0 and len(words) == 0:  # pycocoevalcap counts two empty texts as equal
                    common[row] = 1
                precision[row] = max(precision[row], common[row] / max(lengths[row], 1))
                recall[row] = max(recall[row], common[row] / max(len(words), 1))
                common[row] = 0


@compiled
def _advance(
    tokens: np.ndarray, start: int, end: int, places: np.ndarray, carries: np.ndarray, continues: bool
) -> tuple[int, int]:
    """What one block of a reference adds to the subsequence that it shares with a text, and that text's length.

    A row of the usual dynamic programme rises by 0 or 1 at each step, so it fits in bits (0 for a rise), and one
    addition gives the next row. `carries` passes that addition's overflow on to the next block.
    """
    row, length = ~np.uint64(0), 0
    for position in range(start, end):
        token = tokens[position]
        if token < 0:
            continue
        length += 1
        matched = row & places[token] if token < len(places) else np.uint64(0)
        partial = row + matched
        total = partial + np.uint64(carries[position] if continues else 0)
        carries[position] = (partial < row) | (total < partial)
        row = total | (row & ~matched)
    rises, found = ~row, 0
    while rises:
        rises &= rises - np.uint64(1)
        found += 1
    return found, length
