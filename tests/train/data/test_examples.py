import logging

import numpy as np
import pytest
import torch
from transformers import GenerationConfig

from dhpv.train.data.decoding_defaults import generation_config, repeatable_ids, words_before_last_sentence
from dhpv.train.recipe_files import load_recipe


def test_the_log_says_how_much_text_the_limits_cut(workbench, caplog):
    caplog.set_level(logging.INFO, "dhpv")
    _, bench = workbench("data.max_sentences=2", "data.max_sentence_words=5")
    # The sentences have 4, 7 and 8 tokens.
    assert f"max_sentences cuts {800 / 19:.1f}%, data.max_sentence_words cuts {200 / 19:.1f}%" in caplog.text
    assert bench.processor.decode(bench.train.ids[0]).endswith(". A white stripe is on.")


def test_an_epoch_has_every_photo_and_takes_the_other_paragraphs_in_turn(workbench, with_text_only):
    train = workbench(data=with_text_only)[1].train
    epochs = [train.epoch(number, text_only=0.6, seed=0) for number in range(2)]
    for epoch in epochs:
        assert len(set(epoch)) == len(epoch) == round(1.6 * len(train.with_photo))
        assert set(epoch) > set(train.with_photo)
    assert set(np.concatenate(epochs)) > set(train.text_only)
    assert set(train.epoch(0, text_only=0, seed=0)) == set(train.with_photo)


def test_strangers_are_all_the_other_paragraphs(workbench):
    train = workbench()[1].train
    drawn = train.strangers(torch.full((300,), 5), torch.Generator().manual_seed(0))
    assert set(map(tuple, drawn.tolist())) == {tuple(ids) for row, ids in enumerate(train.ids) if row != 5}


def test_imagined_regions_move_towards_the_paragraphs_own_photo(workbench, with_text_only):
    _, bench = workbench(data=with_text_only)
    train, imagined = bench.train, bench.imagined
    assert torch.equal(imagined.batch(train.with_photo).region_features, train.batch(train.with_photo).region_features)

    photo_of_text = {train.ids[example].tobytes(): example for example in train.with_photo}
    lacking = np.array([example for example in train.text_only if train.ids[example].tobytes() in photo_of_text])
    truth = train.batch(np.array([photo_of_text[train.ids[example].tobytes()] for example in lacking]))
    torch.manual_seed(0)
    batch = imagined.batch(lacking)
    error = (batch.region_features - truth.region_features).mean(1).norm()
    assert torch.equal(batch.input_ids, truth.input_ids)
    assert (
        error
        < 0.6
        * (train.batch(lacking, imagined.neighbours[lacking, -1]).region_features - truth.region_features)
        .mean(1)
        .norm()
    )


def test_the_length_target_follows_the_commonest_length():
    four_words = [4, 5, 6, 7, 9, 3]
    paragraphs = [np.array(four_words * sentences) for sentences in (10, 10, 10, 1, 40)]
    assert words_before_last_sentence(paragraphs, punctuation_ids=[3, 9]) == 38  # 40 less half a sentence


@pytest.mark.parametrize(("longer", "most"), [(1, 1), (2, 3)])
def test_a_typical_limit_on_sentences_passes_over_one_text_in_20(longer, most):
    settings = load_recipe("small", ["generation.max_sentences=typical"]).generation
    paragraphs = [np.array([4, 5, 3])] * (20 - longer) + [np.array([4, 3] * 3)] * longer
    assert generation_config(settings, paragraphs, [3], GenerationConfig()).max_sentences == most


def test_words_that_writers_repeat_may_be_repeated():
    paragraphs = [np.array([4, 5, 4, 3, 5, 6, 3])] * 3 + [np.array([6, 6, 3])]
    assert repeatable_ids(paragraphs) == [4]
