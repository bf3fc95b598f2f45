import pytest
import torch

from dhpv import DHPVConfig
from dhpv.word_spotter import WordSpotter

RIGHT, UP, LEFT, DOWN = [1.0, 0], [0, 1.0], [-1.0, 0], [0, -1.0]


def spotter_of(words):
    return WordSpotter(DHPVConfig(vocab_size=words, region_size=2, embedding_size=words))


@pytest.fixture
def spotter():
    """Knows a word that looks right and one that looks left, and trusts the second half as much again."""
    spotter = spotter_of(2).requires_grad_(False)
    photos = torch.tensor([[RIGHT, UP], [LEFT, UP], [UP, DOWN], [RIGHT, LEFT]])
    spotter.fit(torch.tensor([[3.0, 7], [-3, 7]]), 5 * photos, torch.ones(4, 2, dtype=torch.bool))
    spotter.trust.weight.copy_(torch.tensor([[0, 0.5]]))
    spotter.trust.bias.zero_()
    return spotter


def test_fitting_drops_what_words_share_and_learns_the_usual_match(spotter):
    assert spotter.looks.tolist() == [RIGHT, LEFT]
    assert spotter.usual.tolist() == spotter.spread.tolist() == [0.5, 0.5]  # of the best cosines 1, 0, 0 and 1


def test_a_word_is_judged_by_the_region_that_shows_it_best(spotter):
    evidence = spotter(torch.tensor([[UP, [8.0, 6], DOWN]]), torch.ones(1, 3, dtype=torch.bool), torch.eye(2))
    torch.testing.assert_close(evidence, torch.tensor([[(0.8 - 0.5) / 0.5, 1.5 * (0 - 0.5) / 0.5]]))


def test_padding_shows_nothing(spotter):
    padded = spotter(torch.tensor([[RIGHT, LEFT]]), torch.tensor([[True, False]]), torch.eye(2))
    alone = spotter(torch.tensor([[RIGHT]]), torch.tensor([[True]]), torch.eye(2))
    assert torch.equal(padded, alone)


def test_new_words_leave_the_old_alone_and_alike_photos_do_not_inflate_them(spotter):
    grown = spotter_of(3)
    grown.common.copy_(spotter.common)
    for name in ("looks", "usual", "spread"):
        getattr(grown, name)[:2] = getattr(spotter, name)
    grown.fit(torch.tensor([[0.0, 9]]), torch.tensor([[UP], [UP]]), torch.ones(2, 1, dtype=torch.bool))
    assert grown.looks.tolist() == [RIGHT, LEFT, UP]
    assert (grown.usual.tolist(), grown.spread.tolist()) == ([0.5, 0.5, 1], [0.5, 0.5, 0.25])
