import random
from types import SimpleNamespace

import pytest
import torch

from dhpv.scoring.judge import Judge
from dhpv.train.judge import tuning
from dhpv.train.judge.calibration import area_under_curve, calibrate
from dhpv.train.judge.negatives import with_one_word_swapped


def test_a_swap_changes_one_word_to_one_that_the_paragraph_lacks():
    paragraph = "White is the kite. A white kite flies by a black, red, blue, green, yellow, brown, pink or purple one."
    swap = with_one_word_swapped
    assert swap("A white kite flies.", paragraph, random.Random(0)) == "An orange kite flies."
    assert swap("White is the kite.", paragraph, random.Random(0)) == "Orange is the kite."
    assert swap("A white kite flies.", paragraph + " It is orange.", random.Random(0)) is None


def test_the_area_under_the_curve_counts_pairs():
    is_true = torch.tensor([True, True, False, False])
    assert area_under_curve(torch.tensor([3.0, 1, 1, 2]), is_true) == pytest.approx(2.5 / 4)


def test_calibration_finds_the_line_behind_the_labels():
    torch.manual_seed(0)
    logits = 3 * torch.randn(20_000)
    is_true = torch.rand(20_000) < (0.4 * logits - 0.5).sigmoid()
    assert calibrate(torch.stack([logits, torch.ones(20_000)], 1), is_true).tolist() == pytest.approx(
        [0.4, -0.5], abs=0.04
    )


def test_tuning_separates_own_sentences_and_its_file_gives_the_same_judge(tiny_bases, monkeypatch, device):
    monkeypatch.setattr(tuning, "LAYERS", range(1, 3))
    monkeypatch.setattr(tuning, "LEARNING_RATE", 0.05)
    monkeypatch.setattr(tuning, "KEPT_SHARE", 0.9)
    images = torch.randn(40, 1, 4, 16, generator=torch.Generator().manual_seed(0))

    class Tokens(SimpleNamespace):
        def __len__(self):
            return len(images)

    trained, loaded = Judge(str(tiny_bases["smolvlm"]), device), Judge(str(tiny_bases["smolvlm"]), device)
    claims = ["The wall is red.", "The wall is pink.", "The wall is blue."]
    before = loaded.logits(images[0, 0], claims)
    saved = tuning.tune(trained, Tokens(batch=lambda rows: {"region_features": images[rows[0]]}), claims[:1] * 40)
    loaded._tune(saved | {"calibration": torch.tensor([1.0, 0, 0])})
    after = loaded.logits(images[0, 0], claims)
    torch.testing.assert_close(after, trained.logits(images[0, 0], claims).detach(), atol=0.02, rtol=0)
    assert after[0] - after[1:].mean() > before[0] - before[1:].mean() + 0.5
