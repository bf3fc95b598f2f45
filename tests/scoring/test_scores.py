import json
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np
import pytest

from dhpv.scoring import score, score_images

PREDICTIONS = ["A dog runs on the grass.", "Two boats lie in a harbor.", "A man is on a red bus."]
REFERENCES = [["A brown dog runs on the grass.", "A dog."], ["Two boats are in a harbor."], ["A red bus stops."]]
PUBLISHED = ["ora_test", "ora_val", "ora_xe_test"]
OFFICIAL_NAMES = {"cider": "CIDEr", "rouge_l": "ROUGE_L", "meteor": "METEOR"} | {
    f"bleu_{n}": f"Bleu_{n}" for n in range(1, 5)
}


def read_published(name, shared_data, stanford_rows):
    """A system's predictions, their references, and the scores that its authors stored: overall and in order."""
    first = {row["image_id"]: row["paragraph"] for row in reversed(stanford_rows)}
    results = json.loads((shared_data / "published" / f"{name}.json").read_bytes())
    stored = json.loads((shared_data / "published" / f"{name}.scores.json").read_bytes())
    images = [stored["per_image"][str(row["image_id"])] for row in results]
    return SimpleNamespace(
        predictions=[row["caption"] for row in results],
        references=[first[row["image_id"]] for row in results],
        overall={key: stored["overall"][theirs] for key, theirs in OFFICIAL_NAMES.items()},
        per_image={key: [image[theirs] for image in images] for key, theirs in OFFICIAL_NAMES.items()},
    )


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_scores_are_reproduced(name, shared_data, stanford_rows):
    published = read_published(name, shared_data, stanford_rows)
    for key, value in score(published.predictions, published.references).items():
        assert value == pytest.approx(published.overall[key], abs=1e-6)
    # The stored scores are of a copy of the dataset in which one validation reference lost its accent.
    references = [text.replace("Café", "Cafe") for text in published.references]
    for key, values in score_images(published.predictions, references).per_image().items():
        np.testing.assert_allclose(values, published.per_image[key], atol=1e-9, rtol=0, err_msg=key)


def test_published_meteor_is_reproduced(java, shared_data, stanford_rows):
    """On every 25th image, with one start of the jar. All of them would take minutes."""
    systems = [read_published(name, shared_data, stanford_rows) for name in PUBLISHED]
    rows = [zip(one.predictions, one.references, one.per_image["meteor"], strict=True) for one in systems]
    predictions, references, stored = zip(*islice(chain(*rows), 0, None, 25), strict=True)
    ours = score_images(predictions, references, ["meteor"]).per_image()["meteor"]
    np.testing.assert_allclose(ours, stored, atol=1e-4, rtol=0)


def test_keys_follow_the_metrics_asked_for():
    assert list(score(PREDICTIONS, REFERENCES)) == ["cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l"]
    assert list(score(PREDICTIONS, REFERENCES, "ROUGE-L, cider")) == ["cider", "rouge_l"]


def test_line_breaks_bare_references_and_arrays_change_nothing():
    broken = np.array([text.replace(" ", "\r\n", 2) for text in PREDICTIONS])
    references = (REFERENCES[0], REFERENCES[1][0].replace(" ", "\r"), tuple(REFERENCES[2]))
    assert score(broken, references) == score(PREDICTIONS, REFERENCES)


@pytest.mark.parametrize("copies", [1, 3])
def test_one_image_needs_a_corpus_and_takes_one(copies):
    predictions, references = PREDICTIONS[:1] * copies, REFERENCES[:1] * copies
    with pytest.raises(ValueError, match=r"CIDEr-D needs a corpus.*corpus="):
        score(predictions, references)
    among_all = score_images(PREDICTIONS, REFERENCES)[:1].overall()
    assert among_all["cider"] > 1
    assert score(predictions, references, corpus=REFERENCES) == pytest.approx(among_all)
    assert score(predictions, references, ["rouge_l"])["rouge_l"] == pytest.approx(among_all["rouge_l"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predictions": PREDICTIONS[:2]}, "2 predictions, but references for 3 images"),
        ({"predictions": [], "references": []}, "predictions is empty"),
        ({"predictions": "abc"}, "predictions must be a list, not str"),
        ({"predictions": dict(zip("abc", PREDICTIONS, strict=True))}, "predictions must be a list, not dict"),
        ({"predictions": ["a", None, "c"]}, r"predictions\[1\] must be a string, not NoneType"),
        ({"predictions": ["a", "b", "c " * 50_001]}, r"predictions\[2\] has 100,002 characters"),
        ({"references": [["a"], [], ["c"]]}, r"references\[1\] is empty"),
        ({"references": [["a"], None, ["c"]]}, r"references\[1\] must be a list"),
        ({"references": [["a"], [["b"]], ["c"]]}, r"references\[1\]\[0\] must be a string, not list"),
        ({"corpus": []}, "corpus is empty"),
        ({"metrics": ["spice"]}, "unknown metric 'spice'"),
        ({"metrics": []}, "no metric"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        score(**{"predictions": PREDICTIONS, "references": REFERENCES} | changes)


@pytest.fixture(scope="module")
def two_systems():
    """The second gets one more word right in a third of the images."""
    random = np.random.default_rng(0)
    references = [[f"w{word}" for word in random.integers(50, size=12)] for _ in range(300)]
    right = random.integers(1, 11, size=300)
    return [
        score_images(
            [
                " ".join(words[:count] + ["wrong"] * (12 - count))
                for words, count in zip(references, counts, strict=True)
            ],
            [" ".join(words) for words in references],
        )
        for counts in (right, right + (np.arange(300) % 3 == 0))
    ]


def test_intervals_are_as_wide_as_the_standard_error_says(two_systems):
    scores = two_systems[0]
    for key in ("cider", "bleu_1", "rouge_l"):  # with equal lengths, BLEU-1 is a mean too
        values = scores.per_image()[key]
        margin = 1.96 * values.std() / np.sqrt(len(values))
        assert scores.intervals()[key] == pytest.approx(
            (values.mean() - margin, values.mean() + margin), abs=margin / 10
        )
    low, high = scores.intervals()["bleu_4"]
    assert low < scores.overall()["bleu_4"] < high
    assert scores.intervals() == scores.intervals() != scores.intervals(seed=1)


def test_pairing_finds_a_lead_that_separate_intervals_hide(two_systems):
    worse, better = two_systems
    for key, (low, high) in better.intervals(against=worse).items():
        assert better.intervals()[key][0] < worse.intervals()[key][1]
        assert 0 < low < better.overall()[key] - worse.overall()[key] < high
    assert set(better.intervals(against=better).values()) == {(0, 0)}


def test_intervals_that_mean_nothing_are_refused(two_systems):
    with pytest.raises(ValueError, match="same images"):
        two_systems[0].intervals(against=two_systems[1][:10])
    with pytest.raises(ValueError, match="two images or more"):
        two_systems[0][:1].intervals()
