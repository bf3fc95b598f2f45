import random

import pytest

from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.scoring.slips import count_slips

CASES = {
    "": (0, 0, 0),
    "The plane is white. The plane is yellow.": (1, 0, 0),
    "A brown and white cat sits. The cat is black and white in color.": (1, 0, 0),
    "He has blue pants. He wears black pants. His pants are dark green.": (2, 0, 0),
    "A white plane flies. The plane is blue and white.": (0, 0, 0),
    "A grey cat sits. The cat is gray.": (0, 0, 0),
    "A red, white, and blue bus waits. The bus is blue.": (0, 0, 0),
    "A red bus waits. The roof of the bus is white.": (0, 0, 0),
    "A red colored bus waits by a blue colored van.": (0, 0, 0),
    "A tan tank stands. The tank is reddish.": (0, 0, 0),
    "A man is surfing. She is wet. The woman has a board.": (0, 2, 0),
    "A person skis. She is tall. His coat is long.": (0, 1, 0),
    "A man and a woman walk. She is tall. The man is short.": (0, 0, 0),
    "A man walks. A woman follows him with her dog.": (0, 0, 0),
    "A plate is on a table. There is a large white plate on the table.": (0, 0, 1),
    "Trees line a road. There is also a tree. There are some trees.": (0, 0, 2),
    "A plate is on a table. There is another plate. There is a fork by the plate.": (0, 0, 0),
}


@pytest.mark.parametrize(("paragraph", "expected"), CASES.items())
def test_values_worked_by_hand(paragraph, expected):
    assert count_slips(paragraph) == expected
    assert count_slips(paragraph.upper().replace(".", " .\n")) == expected


def test_a_further_sentence_takes_no_slip_back():
    sentences = [sentence + "." for paragraph in CASES for sentence in paragraph.split(".") if sentence]
    chance = random.Random(0)
    for _ in range(200):
        chosen = chance.sample(sentences, 6)
        before, after = count_slips(" ".join(chosen[:-1])), count_slips(" ".join(chosen))
        assert all(earlier <= later for earlier, later in zip(before, after, strict=True))


def test_people_seldom_slip(shared_data):
    slips = [count_slips(record.references[0]) for record in read_paragraphs(shared_data / "stanford")["validation"]]
    for counts in zip(*slips, strict=True):
        assert 0 < sum(map(bool, counts)) / len(counts) < 0.1
