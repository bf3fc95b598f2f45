"""Eq. 12-14 at K = 20 with the small checkpoint, scoring included, against plain rollouts scored by pycocoevalcap."""

from collections.abc import Iterator

import timing
import torch
from pycocoevalcap.cider.cider import Cider
from timing import Row, best_time

import dhpv
from dhpv.scoring import tokenize
from dhpv.token_layout import FULL_STOP, PAD
from dhpv.train.credit.kinds import Episode
from dhpv.train.data.preparation import Inputs, prepare
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.processes import Processes
from dhpv.train.stages.policy import Rewards

ROLLOUTS = 20
AS_IN_THE_PAPER = [
    f"rewards.{setting}"
    for setting in (f"rollouts={ROLLOUTS}", "word_target=sentence", "temperature=1", "metric=cider")
]


def measure() -> Iterator[Row]:
    recipe = load_recipe("small", [*AS_IN_THE_PAPER, "data.max_train_photos=200", "data.max_validation_photos=2"])
    inputs = Inputs(str(timing.DATA / "stanford"), init_from=dhpv.SMALL)
    model, bench, _ = prepare(inputs, recipe, ["rewards"], Processes())
    stage = Rewards(model.eval().to(timing.device()), bench)

    with torch.no_grad():
        batches = [bench.train.batch(bench.train.with_photo[:photos]).to(model.device) for photos in (8, 64)]
        few, many = (stage.play(batch, greedy=True) for batch in batches)
        seconds = best_time(lambda: stage.assign("word", few)) / 8
        more_seconds = best_time(lambda: stage.assign("word", many), repeats=1) / 64
        plain = best_time(lambda: plain_prefix_values(stage, few), repeats=1) / 8
    yield Row("word rewards, a photo, K = 20, batch 8", seconds, "plain", plain)
    yield Row("word rewards, a photo, K = 20, batch 64", more_seconds, "plain, batch 8", plain)


def plain_prefix_values(stage: Rewards, episode: Episode) -> list[float]:
    """One padded batch for each prefix length, sampled by `torch.multinomial`."""
    paragraphs, positions = episode.present.nonzero(as_tuple=True)
    _, targets = stage.against_sentences
    references = [
        [" ".join(tokenize(text)) for text in targets.texts[index]]
        for index in targets.index(episode.rows[paragraphs], positions)
    ]
    words, written, wanted = episode.words, [], []
    for length in range(words.shape[1]):
        sentences = (words[:, length] != PAD).nonzero()[:, 0]
        drafts = episode.drafts(sentences)
        for position in range(length):
            drafts.next_logits()
            drafts.extend(torch.arange(len(sentences), device=words.device), words[sentences, position])

        rows = torch.arange(len(sentences), device=words.device).repeat_interleave(ROLLOUTS)
        logits, rollouts = drafts.next_logits()[rows], words[sentences[rows], :length]
        wanted += sentences[rows].tolist()
        while True:
            drawn = torch.multinomial(logits.softmax(1), 1)
            rollouts = torch.cat([rollouts, drawn * (rollouts != FULL_STOP).all(1, keepdim=True)], dim=1)
            if (rollouts == FULL_STOP).any(1).all():
                break
            drafts.extend(rows, drawn[:, 0])
            logits, rows = drafts.next_logits(), torch.arange(len(rows), device=words.device)
        tokens = stage.bench.processor.tokens
        written += [[" ".join(tokens[token] for token in row if token > FULL_STOP)] for row in rollouts.tolist()]

    _, scores = Cider().compute_score(
        {row: references[index] for row, index in enumerate(wanted)}, dict(enumerate(written))
    )
    return scores.reshape(-1, ROLLOUTS).mean(1).tolist()
