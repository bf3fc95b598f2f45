"""Q of Eq. 12 and 13: what each start of a sentence is worth, by sampling ways to finish it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dhpv.sentence_search import Drafts, write_sentences
from dhpv.token_layout import PAD, align_left, keep


@torch.no_grad()
def prefix_values(
    drafts_for: Callable[[Tensor], Drafts],
    words: Tensor,
    score: Callable[[Tensor, Tensor], Tensor],
    rollouts: int,
    chunk: int,
) -> Tensor:
    """The mean score of `rollouts` completions of every prefix of `words` (sentences, longest).

    The k-th rollouts of all prefixes of a sentence share their random draws. So a rollout that drew the sentence's own
    next word is also the longer prefix's rollout, and is computed once. Each Q stays unbiased, and the differences of
    Eq. 14 get less noisy.

    Args:
        drafts_for: Empty drafts for the given sentences.
        score: f of completions (rows, length) of the given sentences (rows,).
        chunk: The most rollouts in memory at once, or one for each prefix of a sentence if that is more.

    Returns:
        (sentences, longest + 1); column t is Q(w_1:t), and zero past the sentence's end.
    """
    count, longest = words.shape
    lengths = (words != PAD).sum(1)
    prefixes = torch.arange(longest + 1, device=words.device)
    totals = torch.zeros(count, longest + 1, device=words.device)
    for first, end in _chunks((lengths + 1).tolist(), rollouts, chunk):
        sentence_of_draw = torch.arange(first, end, device=words.device) // rollouts
        draw, prefix = (prefixes <= lengths[sentence_of_draw, None]).nonzero(as_tuple=True)
        sentences = sentence_of_draw[draw]
        distinct, briefs = sentences.unique_consecutive(return_inverse=True)
        drafts = drafts_for(distinct)
        given = functional.pad(
            keep(words[sentences], prefixes[:-1] < prefix[:, None]), (0, drafts.max_length - longest), value=PAD
        )
        completions = write_sentences(drafts, briefs, drafts.random_draws(end - first)[draw], given)
        totals.index_put_((sentences, prefix), score(align_left(completions), sentences), accumulate=True)
    return totals / rollouts


def _chunks(prefix_counts: list[int], rollouts: int, chunk: int) -> list[tuple[int, int]]:
    """Ranges of (sentence, k) pairs, numbered in that order, that each hold at most `chunk` rollouts."""
    edges, size = [0], 0
    for pair in range(len(prefix_counts) * rollouts):
        if size and size + prefix_counts[pair // rollouts] > chunk:
            edges.append(pair)
            size = 0
        size += prefix_counts[pair // rollouts]
    return list(zip(edges, [*edges[1:], len(prefix_counts) * rollouts], strict=True))
