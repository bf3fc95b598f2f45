"""The layouts of a paragraph's token ids.

Users see flat rows, `w w w . w w . <pad>`. The networks see a grid with one row per sentence.
"""

import torch
from torch import Tensor
from torch.nn import functional

RESERVED = 4
PAD, START, UNKNOWN, FULL_STOP = range(RESERVED)


def keep(ids: Tensor, mask: Tensor) -> Tensor:
    """`ids` with padding wherever `mask` is off."""
    return ids.where(mask, PAD)


def move_right(ids: Tensor) -> Tensor:
    """Close the gaps in each row of `ids` (rows, length), so that the last column holds every row's latest token."""
    return ids.gather(1, (ids != PAD).argsort(dim=1, stable=True))


def align_right(ids: Tensor) -> Tensor:
    """`move_right`, cut to the longest row. Finding that width makes the host wait for the device."""
    return move_right(ids)[:, int((ids == PAD).sum(1).min()) :]


def align_left(ids: Tensor) -> Tensor:
    """Like `align_right`, with the padding at the end."""
    return align_right(ids.flip(1)).flip(1)


def to_grid(ids: Tensor) -> Tensor:
    """Flat ids (paragraphs, length), padded anywhere, as a grid (paragraphs, sentences, words)."""
    ids = align_left(ids)
    opens = functional.pad(ids == FULL_STOP, (1, 0), value=True)[:, :-1]
    columns = torch.arange(ids.shape[1], device=ids.device)
    present = ids != PAD
    sentence = (opens.cumsum(1) - 1)[present]
    word = (columns - (columns * opens).cummax(1).values)[present]
    grid = ids.new_full((len(ids), int(sentence.max()) + 1, int(word.max()) + 1), PAD)
    grid[present.nonzero()[:, 0], sentence, word] = ids[present]
    return grid


def sentence_mask(grid: Tensor) -> Tensor:
    """Which sentences of a grid exist: (paragraphs, sentences)."""
    return grid[..., 0] != PAD


def spread(values: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `padded[mask]`, with zeros where the mask is off."""
    return values.new_zeros(*mask.shape, *values.shape[1:]).index_put((mask,), values)


def text_before(grid: Tensor) -> Tensor:
    """For each sentence of a grid, the sentences before it, aligned right: (all sentences, length)."""
    return align_right(_other_sentences(grid, side=-1))


def text_after(grid: Tensor) -> Tensor:
    """For each sentence of a grid, the sentences after it, aligned left: (all sentences, length)."""
    return align_left(_other_sentences(grid, side=1))


def _other_sentences(grid: Tensor, side: int) -> Tensor:
    paragraphs, positions = sentence_mask(grid).nonzero(as_tuple=True)
    ids = align_left(grid.flatten(1))
    ends = ids == FULL_STOP
    position_of_token = ends.cumsum(1) - ends.long()
    return keep(ids[paragraphs], (position_of_token[paragraphs] - positions[:, None]).sign() == side)


def has_fresh_token(grid: Tensor) -> Tensor:
    """Which sentences of a grid hold a token that no earlier one of their paragraph does: (paragraphs, sentences)."""
    is_earlier = torch.ones(grid.shape[1], grid.shape[1], dtype=torch.bool, device=grid.device).tril(-1)
    is_in = (grid[..., None, None] == grid[:, None, None]).any(4)  # (paragraphs, sentences, words, sentences)
    return ((grid > FULL_STOP) & ~(is_in & is_earlier[:, None]).any(3)).any(2)


def in_current_sentence(history: Tensor, lengths: Tensor) -> Tensor:
    """Which tokens of a right-aligned `history` (rows, length) are among each row's last `lengths` (rows,)."""
    return torch.arange(history.shape[1], 0, -1, device=history.device) <= lengths[:, None]


def rank_in_group(groups: Tensor) -> Tensor:
    """For sorted group numbers such as [0, 0, 2, 2, 2], each row's place in its group: [0, 1, 0, 1, 2]."""
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
