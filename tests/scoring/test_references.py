import math

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer
from pycocoevalcap.rouge.rouge import Rouge

from dhpv.scoring import References, score, tokenize

WORDS = ["dog", "cat", "red", "the", "on", "sky"]
texts = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join)
images = st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=4)), min_size=2, max_size=6)


def as_ids(prepared, candidates):
    rows = [prepared.token_ids(tokenize(text)) for text in candidates]
    ids = np.full((len(rows), max(map(len, rows))), -1, np.int32)
    for padded, row in zip(ids, rows, strict=True):
        padded[: len(row)] = row
    return ids


def keyed(candidates, references):
    return dict(enumerate(references)), {row: [text] for row, text in enumerate(candidates)}


def official_cider(candidates, references, corpus, sigma):
    """pycocoevalcap's, with the document frequencies and the document count of another corpus."""

    class Sized(list):
        def __len__(self):
            return len(corpus)

    frequencies, scorer = CiderScorer(), CiderScorer(sigma=sigma)
    for document in corpus:
        frequencies += ("", document)
    frequencies.compute_doc_freq()
    for pair in zip(candidates, references, strict=True):
        scorer += pair
    scorer.document_frequency, scorer.crefs = frequencies.document_frequency, Sized(scorer.crefs)
    return scorer.compute_cider()


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(images)
@example([("", ["dog"]), ("dog", ["", "cat"]), ("", [""])])
@example([("dog", ["dog"]), ("cat", ["cat red"])])
@example(
    [("dog dog dog dog dog dog", ["dog dog", "dog dog dog dog"]), ("the cat the cat the cat", ["the cat the cat"])]
)
@example([("dog cat red", ["dog cat", "dog cat red sky"]), ("on", ["sky"])])  # two lengths are equally close
def test_every_metric_equals_pycocoevalcap(rows):
    candidates, references = zip(*rows, strict=True)
    assume(len({tuple(" ".join(texts).split()) for texts in references}) > 1)
    prepared = References(references)
    arguments = as_ids(prepared, candidates), np.arange(len(rows))
    cider, ciders = Cider().compute_score(*keyed(candidates, references))
    bleu, bleus = Bleu().compute_score(*keyed(candidates, references), verbose=0)
    rouge, rouges = Rouge().compute_score(*keyed(candidates, references))

    np.testing.assert_allclose(prepared.cider(*arguments), ciders, atol=1e-12)
    np.testing.assert_allclose(prepared.bleu(*arguments).T, bleus, rtol=1e-9)
    np.testing.assert_allclose(prepared.rouge_l(*arguments), rouges, atol=1e-12)
    assert list(score(candidates, references).values()) == pytest.approx([cider, *bleu, rouge], abs=1e-12)


@pytest.mark.parametrize(("sigma", "official_sigma"), [(6.0, 6.0), (20.0, 20.0), (None, 1e12)])
def test_rollouts_against_another_corpus_equal_pycocoevalcap(sigma, official_sigma):
    """Rollouts share prefixes, hold unseen words and gaps, and are many enough to fill the working table."""
    random = np.random.default_rng(0)

    def words(count, vocabulary=30):
        return [f"w{word}" for word in random.integers(vocabulary, size=count)]

    corpus = [[" ".join(words(40)), " ".join(words(5))] for _ in range(50)]
    references = [[" ".join(words(20, 35)) for _ in range(count)] for count in (1, 3, 2)]
    rows = np.repeat([1, 0, 2, 1], [400, 20, 20, 5])
    candidates = [
        " ".join(references[row][0].split()[: random.integers(12)] + words(random.integers(25), 40)) for row in rows
    ]
    prepared = References(references, corpus)
    packed = as_ids(prepared, candidates)
    ids = np.full((len(rows), 2 * packed.shape[1]), -7, np.int32)
    for spread, row in zip(ids, packed, strict=True):
        spread[np.sort(random.choice(len(spread), len(row), replace=False))] = row

    theirs = [references[row] for row in rows]
    expected = official_cider(candidates, theirs, corpus, official_sigma)
    np.testing.assert_allclose(prepared.cider(ids, rows, sigma), expected, atol=1e-12)
    np.testing.assert_allclose(
        prepared.bleu(ids, rows).T, Bleu().compute_score(*keyed(candidates, theirs), verbose=0)[1]
    )
    np.testing.assert_allclose(prepared.rouge_l(ids, rows), Rouge().compute_score(*keyed(candidates, theirs))[1])


@pytest.mark.parametrize("length", [63, 64, 65, 128, 200])
def test_rouge_carries_across_blocks_of_a_long_reference(length):
    random = np.random.default_rng(length)
    references = [[" ".join(random.choice(WORDS[:kinds], length))] for kinds in (1, 2, 6)]
    candidates = [" ".join(random.choice(WORDS[:kinds], size)) for kinds, size in ((2, 150), (6, 30), (6, 220))]
    prepared = References(references)
    expected = Rouge().compute_score(*keyed(candidates, references))[1]
    np.testing.assert_allclose(prepared.rouge_l(as_ids(prepared, candidates), np.arange(3)), expected)


def test_texts_longer_than_the_working_table():
    text = " ".join(f"w{word}" for word in range(9000))
    assert score([text, "no"], [[text], ["yes"]], ["cider", "rouge_l"]) == pytest.approx({"cider": 5, "rouge_l": 0.5})


def test_values_worked_by_hand():
    prepared = References([["the red dog runs"], ["the cat"]])
    arguments = as_ids(prepared, ["the red dog"]), np.array([0])
    # "the" is in both documents and weighs nothing; all else weighs the same. There is no 4-gram.
    cosines = 2 / math.sqrt(2 * 3) + 2 / math.sqrt(2 * 3) + 1 / math.sqrt(1 * 2)
    assert prepared.cider(*arguments, sigma=None) == pytest.approx([10 * cosines / 4])
    assert prepared.cider(*arguments) == pytest.approx([10 * cosines / 4 * math.exp(-1 / 72)])
    assert prepared.bleu(*arguments)[0, :3] == pytest.approx([math.exp(1 - 4 / 3)] * 3)
    assert prepared.rouge_l(*arguments) == pytest.approx([2.44 * 0.75 / (0.75 + 1.44)])


def test_unseen_words_get_their_own_lasting_ids_and_match_nothing():
    prepared = References([["an okapi"], ["a zebu"]])
    known, fresh = prepared.token_ids(["an", "okapi", "a", "zebu"]), prepared.token_ids(["<unk>", "yak"])
    assert len({*known, *fresh}) == 6
    assert prepared.token_ids(["yak", "<unk>"]) == fresh[::-1]
    arguments = np.array([[known[1]], [known[3]], [fresh[0]], [2**31 - 1]]), np.zeros(4, int)
    for values in (prepared.cider(*arguments), prepared.bleu(*arguments)[:, 0], prepared.rouge_l(*arguments)):
        assert (values > 1e-9).tolist() == [True, False, False, False]


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_no_candidates_and_candidates_without_columns(shape):
    prepared = References([["a dog"], ["a cat"]])
    arguments = np.zeros(shape, np.int32), np.zeros(shape[0], int)
    assert prepared.cider(*arguments).tolist() == prepared.rouge_l(*arguments).tolist() == [0] * shape[0]
    assert prepared.bleu(*arguments).tolist() == [[0] * 4] * shape[0]


@pytest.mark.parametrize("metric", ["cider", "bleu", "rouge_l"])
@pytest.mark.parametrize(
    ("candidates", "rows", "message"),
    [
        ([[0]], [2], "from 0 to 1, not 2"),
        ([[0]], [-1], "from 0 to 1, not -1"),
        ([[0]], [0, 1], "1 candidates need 1 image indices"),
        ([[0]], [0.5], "float64"),
        ([0], [0], r"\(n, L\) array"),
        ([[0.5]], [0], "token ids, not float64"),
    ],
)
def test_bad_arrays_are_refused(metric, candidates, rows, message):
    with pytest.raises(ValueError, match=message):
        getattr(References([["a dog"], ["a cat"]]), metric)(np.array(candidates), np.array(rows))


@pytest.mark.parametrize("sigma", [0, -1, math.nan])
def test_bad_sigma_is_refused(sigma):
    with pytest.raises(ValueError, match="sigma must be above 0"):
        References([["a dog"], ["a cat"]]).cider(np.array([[0]]), np.array([0]), sigma)
