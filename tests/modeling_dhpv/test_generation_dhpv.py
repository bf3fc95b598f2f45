from collections import Counter
from itertools import product

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, SuppressTokensLogitsProcessor

STOP = 3
SHORT = {"max_sentence_words": 5}
LONG = SHORT | {"num_sentences": 5}


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model(punctuation_ids=[STOP, 11])


@pytest.fixture(scope="module")
def photos(device):
    return 2 * torch.randn(8, 4, 6, generator=torch.Generator().manual_seed(0)).to(device)


def rows(ids):
    return [[token for token in row if token] for row in ids.tolist()]


def sentences(row):
    ends = [index + 1 for index, token in enumerate(row) if token == STOP]
    return [row[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def word_count(row):
    return sum(token not in (STOP, 11) for token in row)


def repeats(row, size):
    return len(row) - size + 1 - len({tuple(row[start : start + size]) for start in range(len(row) - size + 1)})


def plain_log_probs(
    model, photo, written, limit, trigram_penalty=0.0, opening_trigram_penalty=None, repeat_penalty=0.0, temperature=1.0
):
    """The policy's next-word distribution, by teacher forcing each token of the vocabulary in turn."""
    tokens = range(STOP, model.config.vocab_size)
    ids = torch.tensor([[*written, token] for token in tokens], device=photo.device)
    logits = torch.full((model.config.vocab_size,), -torch.inf)
    logits[STOP:] = model(photo.expand(len(ids), -1, -1), input_ids=ids).word_log_probs[:, -1].detach().cpu()
    current = written[sum(map(len, sentences(written))) :]
    trigrams = Counter(zip(written, written[1:], written[2:], strict=False))
    if len(current) < 3 and opening_trigram_penalty is not None:
        trigram_penalty = opening_trigram_penalty
    for token in tokens:
        logits[token] -= trigram_penalty * trigrams[(*written[-2:], token)] + repeat_penalty * current.count(token)
        if (not current and token in model.config.punctuation_ids) or (len(current) == limit and token != STOP):
            logits[token] = -torch.inf
    return (logits / temperature).log_softmax(0)


@pytest.mark.parametrize(
    "penalties",
    [{}, {"trigram_penalty": 1.5}, {"trigram_penalty": 9, "opening_trigram_penalty": 0}, {"repeat_penalty": 0.7}],
)
def test_greedy_decoding_equals_a_plain_search(model, photos, penalties):
    for photo, row in zip(photos[:3], rows(model.generate(photos, **LONG, **penalties)), strict=False):
        written = []
        while written.count(STOP) < 5:
            written.append(int(plain_log_probs(model, photo, written, 5, **penalties).argmax()))
        assert row == written


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"trigram_penalty": 4.0, "min_words": 12}])
def test_a_photo_gets_the_same_paragraph_alone_and_in_a_batch(model, photos, options):
    alone = [rows(model.generate(photo[None], **SHORT, **options))[0] for photo in photos]
    assert rows(model.generate(photos, **SHORT, **options)) == alone
    assert len(set(map(tuple, alone))) > 1


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "num_return_sequences": 20}, {"num_beams": 4}])
def test_no_special_token_and_no_empty_sentence_however_likely(tiny_model, photos, options):
    model = tiny_model(punctuation_ids=[STOP, 11])
    model.worker.output.bias.data[[0, 1, 2, STOP, 11]] += 20
    for row in rows(model.generate(photos, **LONG, **options)):
        assert min(row) == row[-1] == STOP
        assert [sentence[0] not in (STOP, 11) for sentence in sentences(row)] == [True] * 5


def test_samples_follow_the_policy(model, photos):
    torch.manual_seed(0)
    options = {"do_sample": True, "temperature": 1.7, "repeat_penalty": 1.0}
    drawn = model.generate(photos[:1], num_sentences=1, max_sentence_words=2, num_return_sequences=200_000, **options)
    first = plain_log_probs(model, photos[0], [], 2, temperature=1.7)
    for word in range(4, 11):
        second = plain_log_probs(model, photos[0], [word], 2, repeat_penalty=1.0, temperature=1.7)
        shares = drawn[drawn[:, 0] == word, 1].bincount(minlength=12) / len(drawn)
        torch.testing.assert_close(shares.cpu(), (first[word] + second).exp(), atol=0.004, rtol=0)


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-5}])
def test_sampling_narrowed_to_one_word_is_greedy(model, photos, narrowing):
    torch.manual_seed(0)
    greedy = rows(model.generate(photos, **LONG))
    assert rows(model.generate(photos, do_sample=True, **LONG, **narrowing)) == greedy
    assert rows(model.generate(photos, do_sample=True, **LONG)) != greedy


def test_returned_sequences_are_grouped_by_photo(model, photos):
    copies = rows(model.generate(photos, do_sample=True, top_k=1, num_return_sequences=2, **SHORT))
    assert copies[::2] == copies[1::2] == rows(model.generate(photos, **SHORT))


def test_a_search_with_one_beam_is_greedy(model, photos, monkeypatch):
    from dhpv import sentence_search

    greedy = rows(model.generate(photos, **SHORT))
    keep_best = sentence_search.best_of_each_photo
    monkeypatch.setattr(sentence_search, "best_of_each_photo", lambda scores, photos, _: keep_best(scores, photos, 1))
    assert rows(model.generate(photos, num_beams=2, **SHORT)) == greedy
    assert rows(model.generate(photos, num_beams=1, **SHORT)) == greedy


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_a_wide_beam_equals_exhaustive_search(tiny_model, photos, length_penalty, tensor):
    model = tiny_model(vocab_size=6)
    possible = [[*words, STOP] for count in (1, 2) for words in product((4, 5), repeat=count)]
    options = {"max_sentence_words": 2, "max_sentences": 2, "length_penalty": length_penalty}
    found = rows(model.generate(photos[:3], num_beams=50, num_return_sequences=3, **options))

    for index, photo in enumerate(photos[:3]):
        stops = model(photo[None], input_ids=tensor([[4, STOP]])).stop_logits.item() > 0
        paragraphs = possible if stops else [first + second for first, second in product(possible, repeat=2)]

        def ranking(row, photo=photo):
            total = sum(plain_log_probs(model, photo, row[:place], 2)[token] for place, token in enumerate(row))
            return -total / len(row) ** length_penalty

        assert found[3 * index : 3 * index + 3] == sorted(paragraphs, key=ranking)[:3]


@pytest.mark.parametrize("penalty", [0.4, 3.0])
def test_groups_of_one_beam_equal_a_plain_diverse_search(model, photos, penalty):
    options = {"num_beams": 3, "num_beam_groups": 3, "diversity_penalty": penalty, "num_return_sequences": 3}
    found = rows(model.generate(photos[:2], num_sentences=2, max_sentence_words=3, **options))
    for index, photo in enumerate(photos[:2]):
        written, totals = [[], [], []], [0.0] * 3
        for sentence, _ in product(range(2), range(4)):
            costs = torch.zeros(12)
            for group, row in enumerate(written):
                if row.count(STOP) == sentence:
                    log_probs = plain_log_probs(model, photo, row, 3)
                    row.append(int((log_probs - costs).argmax()))
                    totals[group] += log_probs[row[-1]]
                    costs[row[-1]] += penalty
        ranked = sorted(range(3), key=lambda group: -totals[group] / len(written[group]))
        assert found[3 * index : 3 * index + 3] == [written[group] for group in ranked]
    assert len(set(map(tuple, found[:3]))) > 1


def test_the_first_group_is_an_ordinary_beam_search(model, photos):
    plain = rows(model.generate(photos, num_beams=2, num_return_sequences=2, **LONG))
    diverse = {"num_beams": 6, "num_beam_groups": 3, "diversity_penalty": 50.0, "num_return_sequences": 6}
    found = rows(model.generate(photos, **diverse, **LONG))
    for index in range(8):
        own = found[6 * index : 6 * index + 6]
        assert plain[2 * index] in own and plain[2 * index + 1] in own
        assert len({row[0] for row in own}) >= 3


def test_the_stop_head_ends_the_paragraph(model, photos):
    output = model.generate(photos, max_sentences=4, return_dict_in_generate=True, **SHORT)
    counts = output.sentence_mask.sum(1).tolist()
    for count, stops in zip(counts, (output.stop_probabilities > 0.5).tolist(), strict=True):
        assert count == (stops.index(True) + 1 if True in stops else 4)
    assert len(set(counts)) > 1


@pytest.mark.parametrize(("bias", "option"), [(50, "min_words"), (-50, "target_words")])
def test_the_length_overrules_the_stop_head(tiny_model, photos, bias, option):
    model = tiny_model(punctuation_ids=[STOP, 11])
    model.manager.stop.bias.data += bias
    for row in rows(model.generate(photos, max_sentences=30, **SHORT, **{option: 13})):
        assert word_count(row) - word_count(sentences(row)[-1]) < 13 <= word_count(row)


def test_a_callers_target_outranks_the_checkpoints_minimum(model, photos):
    saved = GenerationConfig(min_words=20, target_words=20, max_sentences=30)
    assert [row.count(STOP) for row in rows(model.generate(photos, generation_config=saved, target_words=1))] == [1] * 8


def test_a_callers_sampling_outranks_the_checkpoints_beams(model, photos):
    saved, greedy = GenerationConfig(num_beams=4, **LONG), rows(model.generate(photos, **LONG))
    assert rows(model.generate(photos, generation_config=saved)) != greedy
    assert rows(model.generate(photos, generation_config=saved, do_sample=True, top_k=1)) == greedy


def test_max_new_tokens_cuts_the_same_paragraph(model, photos):
    whole = rows(model.generate(photos, **LONG))
    assert rows(model.generate(photos, max_new_tokens=8, **LONG)) == [row[:8] for row in whole]


def test_repeats_can_be_banned(model, photos):
    assert any(repeats(row, 3) for row in rows(model.generate(photos, **LONG)))
    for row in rows(model.generate(photos, no_repeat_ngram_size=3, **LONG)):
        trigrams = [trigram for trigram in zip(row, row[1:], row[2:], strict=False) if trigram[2] != STOP]
        assert len(trigrams) == len(set(trigrams))


def test_repeatable_words_are_spared(model, photos):
    plain = rows(model.generate(photos, **LONG))
    assert rows(model.generate(photos, repeat_penalty=9.0, **LONG)) != plain
    assert rows(model.generate(photos, repeat_penalty=9.0, repeatable_ids=range(12), **LONG)) == plain


@pytest.mark.parametrize("beams", [1, 3])
def test_words_and_phrases_can_be_banned(model, photos, beams, device):
    options = LONG | {"num_beams": beams}
    usual = rows(model.generate(photos, **options))[0]
    assert usual[0] not in model.generate(photos, bad_words_ids=[usual[:1]], **options)
    suppress = LogitsProcessorList([SuppressTokensLogitsProcessor(usual[:1], device)])
    assert usual[0] not in model.generate(photos, logits_processor=suppress, **options)
    assert rows(model.generate(photos, bad_words_ids=[usual[:2]], **options))[0][:2] != usual[:2]


@pytest.mark.parametrize("beams", [1, 3])
def test_paragraphs_continue_their_openings(model, photos, beams, tensor):
    whole = rows(model.generate(photos[:3], **LONG))
    openings = [sum(sentences(row)[:count], []) for row, count in zip(whole, (2, 0, 3), strict=True)]  # noqa: RUF017
    openings[2] = [10, 9, 2, 8, 7, 6, 5, STOP]
    ids = pad_sequence([tensor(opening, dtype=torch.long) for opening in openings], batch_first=True)
    continued = rows(model.generate(photos[:3], input_ids=ids, num_beams=beams, **LONG))
    assert [row[: len(opening)] for row, opening in zip(continued, openings, strict=True)] == openings
    assert [row.count(STOP) for row in continued] == [5, 5, 5]
    if beams == 1:
        assert continued[:2] == whole[:2]
        assert continued[2][8] == plain_log_probs(model, photos[2], openings[2], 5).argmax()


def test_candidates_are_chosen_by_value(model, photos):
    def values(**options):
        ids = model.generate(photos, num_sentences=1, **SHORT, **options)
        return model.estimate_values(photos, input_ids=ids).sentence_values[:, 0]

    torch.manual_seed(0)
    gains = values(num_candidates=8, temperature=2.0) - values()
    assert gains.min() > -1e-6
    assert (gains > 1e-4).sum() >= 4


def test_the_streamer_gets_the_opening_and_then_each_token(model, photos, tensor):
    class Recorder(list):
        def put(self, ids):
            self.append(ids.flatten().tolist())

        def end(self):
            self.append("end")

    streamer, opening = Recorder(["start"]), tensor([[4, STOP]])
    [row] = rows(model.generate(photos[:1], input_ids=opening, streamer=streamer, max_new_tokens=7, **LONG))
    assert streamer == ["start", [4, STOP], *([token] for token in row[2:]), "end"]
    assert len(row) == 9


def test_the_details_are_those_of_teacher_forcing(model, photos):
    output = model.generate(photos, num_beams=2, num_return_sequences=2, return_dict_in_generate=True, **LONG)
    forced = model(photos.repeat_interleave(2, 0), input_ids=output.sequences)
    torch.testing.assert_close(output.region_attentions, forced.region_attentions)
    torch.testing.assert_close(output.region_attentions.sum(2), photos.new_ones(16, 5))
    torch.testing.assert_close(output.stop_probabilities, forced.stop_logits.sigmoid())
    torch.testing.assert_close(output.sentence_log_probs.sum(1), forced.word_log_probs.sum(1))


def test_the_workers_attention_is_the_mean_over_its_words_and_heads(model, photos):
    queries = []
    with model.worker.region_query.register_forward_hook(lambda module, inputs, output: queries.append(output)):
        model.generate(photos[:1], num_sentences=1, **SHORT)
    keys = model.manager.region_projection(photos[0]).view(4, 2, 4)
    weights = (torch.einsum("whd,rhd->whr", torch.cat(queries).view(-1, 2, 4), keys) / 2).softmax(2)
    output = model.generate(photos[:1], num_sentences=1, return_dict_in_generate=True, **SHORT)
    torch.testing.assert_close(output.worker_attentions[0, 0], weights.mean((0, 1)))


def test_dropout_is_off_while_a_training_model_writes(tiny_model, photos):
    model = tiny_model(dropout=0.5, region_dropout=0.5)
    expected = model.generate(photos, **LONG)
    assert torch.equal(model.train().generate(photos, **LONG), expected)
    assert model.training


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"synced_gpus": True}, "cannot honour synced_gpus"),
        ({"generation_config": GenerationConfig(max_time=9)}, "cannot honour max_time"),
        ({"num_beams": 3, "num_beam_groups": 2, "diversity_penalty": 1.0}, "must divide"),
        ({"num_beams": 4, "num_beam_groups": 2}, "need each other"),
        ({"repetition_penalty": 0}, "must be above 0"),
        ({"num_sentences": 2, "min_new_tokens": 9}, "cannot go with min_new_tokens"),
        ({"max_sentences": 2, "min_length": 9}, "cannot go with min_length"),
        ({"min_confidence": 0.5}, "needs value networks"),
        ({"attention_mask": torch.zeros(8, 4)}, "use region_mask"),
        ({"eos_token_id": 4}, "cannot honour eos_token_id"),
        ({"temperature": 0.5}, "needs do_sample"),
        ({"length_penalty": 2.0}, "needs num_beams"),
        ({"num_return_sequences": 2}, "needs do_sample"),
        ({"num_beams": 2, "do_sample": True}, "cannot go with"),
        ({"num_sentences": 2, "min_words": 9}, "cannot go with min_words"),
        ({"min_words": 9, "target_words": 5}, "cannot be above"),
        ({"max_sentences": 0}, "max_sentences must be"),
        ({"do_sample": True, "top_p": 0}, "top_p must be"),
        ({"trigram_penalty": float("inf")}, "must be finite"),
        ({"bad_words_ids": [[token] for token in range(4, 12)]}, "leave no word"),
        ({"input_ids": torch.tensor([[4]] * 7)}, "7 openings for 8 photos"),
        ({"input_ids": torch.tensor([[4, STOP]] * 8), "num_sentences": 1}, "leaves no room"),
        ({"streamer": object()}, "needs one photo"),
    ],
)
def test_what_cannot_be_honoured_raises(model, photos, options, message):
    with pytest.raises(ValueError, match=message):
        model.generate(photos, **options)
