"""Caption scores beside pycocoevalcap: of rollouts as training makes them, and of the test set from raw text."""

import json
import random
import shutil
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import evaluate
import numpy as np
import timing
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from timing import Row, best_time

from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.scoring import References, metric_path, tokenize
from dhpv.scoring.tokenization import tokenize_piece

ROLLOUTS = 20  # from each prefix
PEER = "pycocoevalcap"

Words = list[str]


def measure() -> Iterator[Row]:
    splits = read_paragraphs(timing.DATA / "stanford", download_photos=False)
    references = {record.image_id: record.references for record in splits["test"]}
    results = json.loads((timing.DATA / "published" / "ora_test.json").read_bytes())
    predictions = [result["caption"] for result in results]
    test = [references[str(result["image_id"])] for result in results]
    yield from _rollout_rows(predictions, test, [record.references for record in splits["train"]])
    yield _test_set_row(predictions, test)


def _rollout_rows(predictions: list[str], test: list[list[str]], train: list[list[str]]) -> Iterator[Row]:
    """A published model's sentences, cut after every word and completed by a bigram model of the training text.

    That model is far less sure of itself than a policy, so these rollouts share fewer n-grams than real ones.
    """
    followers = defaultdict(list)
    for texts in train:
        for sentence in _sentences(texts[0]):
            for word, follower in pairwise([*sentence, ""]):
                followers[word].append(follower)
    draw = random.Random(0).choice

    def completed(prefix: Words) -> Words:
        words = list(prefix)
        while len(words) < 30 and (word := draw(followers[words[-1]] or [""])):
            words.append(word)
        return words

    def rollouts(sentence: Words) -> list[Words]:
        return [completed(sentence[: end + 1]) for end in range(len(sentence)) for _ in range(ROLLOUTS)]

    by_sentence, by_paragraph = [], []
    for prediction, texts in zip(predictions[:20], test, strict=False):
        written = _sentences(prediction)
        by_sentence += [(rollouts(ours), theirs) for ours, theirs in zip(written, _sentences(texts[0]), strict=False)]
        paragraphs = [
            [word for sentence in (*written[:index], rollout, *written[index + 1 :]) for word in sentence]
            for index in range(len(written))
            for rollout in rollouts(written[index])
        ]
        by_paragraph.append((paragraphs, tokenize(texts[0])))
    yield _rollout_row("sentences", by_sentence, train)
    yield _rollout_row("paragraphs", by_paragraph[:4], train)


def _rollout_row(kind: str, groups: list[tuple[list[Words], Words]], corpus: list[list[str]]) -> Row:
    """Both sides start from tokens. Ours also looks its weights up in the whole training set's."""
    prepared = References([[" ".join(reference)] for _, reference in groups], corpus)
    rollouts = [words for candidates, _ in groups for words in candidates]
    images = np.repeat(np.arange(len(groups)), [len(candidates) for candidates, _ in groups])
    ids = np.full((len(rollouts), max(map(len, rollouts))), -1, np.int32)
    for row, words in zip(ids, rollouts, strict=True):
        row[: len(words)] = prepared.token_ids(words)
    prepared.cider(ids, images)

    truths = {row: [" ".join(groups[image][1])] for row, image in enumerate(images)}
    candidates = {row: [" ".join(words)] for row, words in enumerate(rollouts)}
    return Row(
        f"CIDEr-D of {len(rollouts):,} rollout {kind}",
        best_time(partial(prepared.cider, ids, images), repeats=5),
        PEER,
        best_time(partial(Cider().compute_score, truths, candidates), repeats=2),
        note=f"{(ids >= 0).sum(axis=1).mean():.0f} words each",
    )


def _test_set_row(predictions: list[str], references: list[list[str]]) -> Row:
    work = "CIDEr-D, BLEU and ROUGE-L of the test set, from raw text through evaluate"
    metrics = evaluate.combine([metric_path(name) for name in ("cider", "bleu", "rouge_l")])

    def ours() -> dict[str, float]:
        tokenize_piece.cache_clear()  # as for text never seen before
        return metrics.compute(predictions=predictions, references=references)

    def theirs() -> dict[str, float]:
        truths, candidates = (
            PTBTokenizer().tokenize({row: [{"caption": text} for text in texts] for row, texts in enumerate(side)})
            for side in (references, [[prediction] for prediction in predictions])
        )
        return {
            "cider": Cider().compute_score(truths, candidates)[0],
            "bleu_4": Bleu().compute_score(truths, candidates, verbose=0)[0][3],
            "rouge_l": Rouge().compute_score(truths, candidates)[0],
        }

    scores = ours()
    if not shutil.which("java"):
        return Row(work, best_time(ours), note=f"{PEER} needs Java")
    gap = max(abs(scores[key] - value) for key, value in theirs().items())
    return Row(work, best_time(ours), PEER, best_time(theirs, repeats=2), note=f"the scores differ by {gap:.0e}")


def _sentences(text: str) -> list[Words]:
    return [words for sentence in text.split(".") if (words := tokenize(sentence))]
