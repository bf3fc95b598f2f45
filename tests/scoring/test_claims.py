import pytest

from dhpv.scoring.claims import claims, new_words


@pytest.mark.parametrize(
    ("sentences", "expected"),
    [
        ([], []),
        (["A man surfs. ", " He is wet.", "His board is red."], [0, (0, 1), (0, 2)]),
        (["A man surfs.", "Two gulls fly.", '"They" are white.'], [0, 1, (1, 2)]),
        (["He is wet.", "The sea is calm."], [0, 1]),
        (["A man surfs.", "Here is a hen.", "Items lie about.", "There is sand."], [0, 1, 2, 3]),
        (["A man surfs.", "It is a sunny day."], [0, 1]),
        (["A man surfs.", "It is nighttime."], [0, 1]),
        (["A man surfs.", "It's a sunny day.", "He is wet."], [0, 1, (0, 2)]),
        (["A bus stops.", "It's red."], [0, (0, 1)]),
    ],
)
def test_a_pronoun_gets_the_sentence_that_it_leans_on(sentences, expected):
    places = [place if isinstance(place, tuple) else (place,) for place in expected]
    assert claims(sentences) == [" ".join(sentences[index].strip() for index in place) for place in places]


@pytest.mark.parametrize(
    ("sentences", "counts"),
    [
        ([], []),
        (["A brown dog jumps.", "The dogs are BROWN.", "It jumped and is jumping over a red fence."], [3, 0, 2]),
        (["There is a sky in the background of the picture.", "It can be seen."], [1, 0]),
        (["A tree, a tree and 2 buses.", "Trees by a bus."], [3, 0]),
        (
            ["A man sits by a glass building.", "Men aren't sitting by buildings' glasses.", "A plane's plan."],
            [4, 0, 2],
        ),
        (["狗跑。", "狗睡。"], [2, 1]),
    ],
)
def test_new_words_counted_by_hand(sentences, counts):
    assert new_words(sentences) == counts
