"""What `generate()` does with either Worker: openings, limits, scores and confidences."""

import copy

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, MaxLengthCriteria

from dhpv.token_layout import FULL_STOP, PAD, has_fresh_token, to_grid

SHORT = {"max_sentence_words": 3}
DIVERSE = {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1.0}
SEARCHES = pytest.mark.parametrize(
    "search",
    [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True}, {"num_candidates": 3}, DIVERSE],
    ids=str,
)


@pytest.fixture(scope="module", params=["lstm", "pretrained"])
def shared_model(request, tiny_model, tiny_pretrained):
    if request.param == "lstm":
        return tiny_model(has_confidence=True)
    return tiny_pretrained(has_value_network=True, has_confidence=True)[0]


@pytest.fixture
def model(shared_model):
    torch.manual_seed(0)
    shared_model.generation_config = GenerationConfig(max_sentences=4, min_words=99, **SHORT)
    return shared_model


@pytest.fixture
def photos(model):
    return 2 * torch.randn(3, 4, model.config.region_size, generator=torch.Generator().manual_seed(0)).to(model.device)


class Recorder(list):
    def put(self, ids):
        self.extend(ids.flatten().tolist())

    def end(self):
        self.append("end")


def rows(ids):
    return [[token for token in row if token] for row in ids.tolist()]


@pytest.fixture(scope="module")
def padded(tensor):
    return lambda lists: pad_sequence([tensor(row, dtype=torch.long) for row in lists], batch_first=True)


def test_a_generation_config_inherits_what_it_leaves_unset(model, photos):
    plain = rows(model.generate(photos, num_sentences=3))
    model.generation_config.repeat_penalty = model.generation_config.trigram_penalty = 9.0
    model.generation_config.repetition_penalty = 5.0
    expected = rows(model.generate(photos, num_sentences=3))
    assert rows(model.generate(photos, generation_config=GenerationConfig(num_sentences=3))) == expected != plain


def test_an_edited_copy_of_the_checkpoints_config_counts_by_its_edits(model, photos):
    greedy = rows(model.generate(photos))
    model.generation_config.num_beams = 3
    edited = copy.deepcopy(model.generation_config)
    edited.do_sample, edited.top_k = True, 1
    assert rows(model.generate(photos, generation_config=edited)) == greedy


def test_harmless_values_change_nothing(model, photos):
    harmless = {"use_cache": True, "synced_gpus": False, "pad_token_id": 0, "output_attentions": False}
    assert model.generate(photos, **harmless, repetition_penalty=1, typical_p=1.0).equal(model.generate(photos))


def test_the_start_of_a_greedy_paragraph_leads_to_the_rest(model, photos, padded):
    whole = rows(model.generate(photos))
    ends = [[place for place, token in enumerate(row) if token == FULL_STOP] for row in whole]
    for lengths in ([1, 0, ends[2][1] + 2], [ends[0][0], ends[1][0] + 1, ends[2][3]]):
        openings = padded([row[:length] for row, length in zip(whole, lengths, strict=True)])
        assert rows(model.generate(photos, input_ids=openings)) == whole


@SEARCHES
def test_an_unfinished_opening_stands_whatever_the_rules_say(model, photos, search, padded):
    first, second = model.worker.lexicon().starts_word.nonzero()[-2:, 0].tolist()
    openings = [[first, FULL_STOP, first, first], [], [second] + [first] * 13]
    options = {"num_sentences": 2, "bad_words_ids": [[first]], **search}
    written = rows(model.generate(photos, input_ids=padded(openings), **options))
    for index, row in enumerate(written):
        opening = openings[index * 3 // len(written)]
        assert row[: len(opening)] == opening
        assert first not in row[len(opening) :]
        assert (row.count(FULL_STOP), row[-1]) == (2, FULL_STOP)
    assert written[-1][14] == FULL_STOP  # it was already past max_sentence_words


def test_masked_tokens_are_padding(model, photos, padded, tensor):
    ids, mask = tensor([[7, 8, 9]] * 3), tensor([[0, 1, 1], [1, 1, 0], [0, 0, 0]])
    expected = model.generate(photos, input_ids=padded([[8, 9], [7, 8], []]))
    assert model.generate(photos, input_ids=ids, attention_mask=mask).equal(expected)


def test_max_length_counts_the_opening_and_max_new_tokens_does_not(model, photos):
    whole = model.generate(photos)
    assert model.generate(photos, input_ids=whole[:, :1], max_length=6).equal(whole[:, :6])
    assert model.generate(photos, input_ids=whole[:, :1], max_new_tokens=6).equal(whole[:, :7])
    with pytest.raises(ValueError, match="no room in a max_length of 2"):
        model.generate(photos, input_ids=whole[:, :2], max_length=2)


def test_min_new_tokens_overrules_the_stop_head_and_the_checkpoints_limits(model, photos):
    model.generation_config.max_sentences = 1
    opening = model.generate(photos)[:, :1]
    for minimum in ({"min_new_tokens": 19}, {"min_length": 20}):
        for row in rows(model.generate(photos, input_ids=opening, **minimum)):
            before_last = max(place + 1 for place, token in enumerate(row[:-1]) if token == FULL_STOP)
            assert before_last < 20 <= len(row)
    assert model.generate(photos, min_new_tokens=30, max_new_tokens=30).ne(PAD).sum(1).tolist() == [30] * 3


def test_stopping_criteria_cut_each_paragraph_where_they_first_hold(model, photos):
    whole, asked = rows(model.generate(photos)), []
    wanted = whole[0][5]

    def is_wanted(ids, scores):
        asked.append(ids[0].tolist())
        return ids[:, -1] == wanted

    expected = [row[: row.index(wanted) + 1] if wanted in row else row for row in whole]
    assert rows(model.generate(photos, stopping_criteria=[is_wanted])) == expected
    streamed, asked[:] = Recorder(), []
    model.generate(photos[:1], stopping_criteria=[is_wanted], streamer=streamed)
    assert streamed == [*expected[0], "end"]
    assert asked == [expected[0][: length + 1] for length in range(len(expected[0]))]


@SEARCHES
def test_transformers_criteria_work_in_every_search(model, photos, search):
    assert set(map(len, rows(model.generate(photos, stopping_criteria=[MaxLengthCriteria(5)], **search)))) == {5}


def test_scores_are_the_logits_after_the_repetition_penalty(model, photos):
    options = {"repetition_penalty": 1.7, "output_scores": True, "return_dict_in_generate": True}
    output = model.generate(photos, **options)
    scores, ids = torch.stack(output.scores, dim=1), output.sequences
    assert scores.argmax(2).equal(ids)
    with torch.no_grad():
        logits = model(photos, input_ids=ids).logits
    place = ids[0].tolist().index(FULL_STOP) + 2  # the second token of the second sentence, where no limit applies
    expected = logits[0, place].clone()
    for token in set(ids[0, :place].tolist()):
        expected[token] *= 1.7 if expected[token] < 0 else 1 / 1.7
    allowed = scores[0, place].isfinite()
    assert allowed[ids[0, :place]].all()
    torch.testing.assert_close(scores[0, place, allowed], expected[allowed], atol=1e-4, rtol=0)


def test_transition_scores_rank_the_beams(model, photos, padded, tensor):
    options = {"num_beams": 3, "num_return_sequences": 3, "output_scores": True, "return_dict_in_generate": True}
    output = model.generate(photos, input_ids=padded([[7], [7, 8], [7, FULL_STOP, 8]]), **options)
    assert len(output.scores) == output.sequences.shape[1] - 1
    steps = model.compute_transition_scores(output.sequences, output.scores, output.beam_indices)
    new_tokens = (output.sequences != PAD).sum(1) - tensor([1, 2, 3]).repeat_interleave(3)
    torch.testing.assert_close(output.sequences_scores, steps.sum(1) / new_tokens)
    assert (output.sequences_scores.view(3, 3).diff() <= 1e-5).all()


def middle_confidence(output):
    ordered = output.confidences[:, 1:][output.sentence_mask[:, 1:]].unique()
    return float(ordered[len(ordered) // 2 - 1 :][:2].mean())


@pytest.mark.parametrize("search", [{}, {"num_beams": 2, "num_return_sequences": 2}], ids=str)
@pytest.mark.parametrize(("opening", "given"), [([], 1), ([7, FULL_STOP, 8, FULL_STOP], 2), ([7, FULL_STOP, 8], 2)])
def test_min_confidence_drops_exactly_the_unsure_sentences(model, photos, search, opening, given, padded, tensor):
    options = {"input_ids": padded([opening] * 3), **search}
    whole = model.generate(photos, return_dict_in_generate=True, **options)
    judged = model.estimate_values(photos.repeat_interleave(len(whole.sequences) // 3, 0), input_ids=whole.sequences)
    torch.testing.assert_close(whole.confidences, judged.confidences)
    for least in (middle_confidence(whole), 1.0):
        stays = ((judged.confidences >= least) & has_fresh_token(to_grid(whole.sequences))) | (tensor(range(4)) < given)
        output = model.generate(photos, min_confidence=least, return_dict_in_generate=True, **options)
        assert model.generate(photos, min_confidence=least, **options).equal(output.sequences)
        assert output.sentence_mask.sum(1).equal(stays.sum(1)) and not stays.all()
        for row, grid in enumerate(to_grid(whole.sequences)):
            tokens = stays[row, :, None].expand_as(grid)[grid != PAD]
            assert rows(output.sequences)[row] == grid[grid != PAD][tokens].tolist()
            values = judged.word_values[row, : len(tokens)][tokens]
            torch.testing.assert_close(output.word_values[row, output.sequences[row] != PAD], values)
        for name in ("confidences", "sentence_log_probs", "stop_probabilities", "worker_attentions"):
            torch.testing.assert_close(output[name][output.sentence_mask], whole[name][stays])


def test_a_checkpoints_min_confidence_gives_way_to_a_length(model, photos):
    whole = model.generate(photos)
    model.generation_config.min_confidence = 1.0
    assert (model.generate(photos) == FULL_STOP).sum(1).tolist() == [1] * 3
    for length in ({"min_words": 98}, {"num_sentences": 4}, {"min_new_tokens": 2}):
        assert model.generate(photos, **length).equal(whole)
        assert model.generate(photos, generation_config=GenerationConfig(**length)).equal(whole)
    assert (model.generate(photos, num_sentences=4, min_confidence=1.0) == FULL_STOP).sum(1).tolist() == [1] * 3


@pytest.mark.parametrize("options", [{}, {"max_new_tokens": 10}, {"input_ids": torch.tensor([[7, FULL_STOP, 8]])}])
def test_streaming_gives_the_same_text(model, photos, options):
    middle = middle_confidence(model.generate(photos, return_dict_in_generate=True))
    for photo, least in zip(photos[:, None], (0.0, middle, middle), strict=True):
        streamed, [expected] = Recorder(), rows(model.generate(photo, min_confidence=least, **options))
        assert rows(model.generate(photo, min_confidence=least, streamer=streamed, **options)) == [expected]
        assert streamed == [*expected, "end"]


def test_a_sentence_is_fresh_only_by_a_word_that_no_earlier_one_has(tensor):
    grid = to_grid(tensor([[4, 5, 3, 5, 4, 4, 3, 6, 4, 3, 6, 3], [7, 3, 4, 3, 0, 0, 0, 0, 0, 0, 0, 0]]))
    assert has_fresh_token(grid).tolist() == [[True, False, True, False], [True, True, False, False]]
