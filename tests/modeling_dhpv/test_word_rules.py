import pytest
import torch

from dhpv.generation_options import GenerationOptions
from dhpv.word_rules import WordRules
from dhpv.worker import Lexicon, Prefixes

TOKENS = ["<pad>", "<bos>", "<unk>", ".", " a", " skate", " rides", " on", "board", "er", ","]


@pytest.fixture(scope="module")
def penalties(tensor):
    lexicon = Lexicon(
        starts_word=tensor([token[0] == " " for token in TOKENS]),
        continues_word=tensor([token.isalpha() for token in TOKENS]),
        unwritten=tensor([False] * len(TOKENS)),
        tokens_per_word=4,
    )

    def after(text, **options):
        """Of the next token after `text`, whose pieces are divided by bars. A longer text shares its batch."""
        ids = [TOKENS.index(piece) for piece in text.replace(" ", "| ").replace(".", "|.").split("|") if piece]
        length = (ids[::-1] + [3]).index(3)  # noqa: RUF005
        prefixes = Prefixes(tensor([[0, 0, *ids], [4] * (len(ids) + 2)]), tensor([length, 1]))
        logits = WordRules(lexicon, GenerationOptions(**options))(tensor([[0.0] * len(TOKENS)] * 2), prefixes)[0]
        return {token: -logit for token, logit in zip(TOKENS, logits.tolist(), strict=True) if -torch.inf < logit < 0}

    return after


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" on a skate|board|er rides. on on a skate|board|er", {" rides": 3}),
        (" on a skate|board|er rides. a skate|board|er", {" rides": 1}),  # the third word, though the fifth token
        (" a skate|board|er rides. on skate|board|er", {}),  # the same three tokens, but not the same three words
        (" a skate|board|er rides. on skate|board", {}),  # "er" completes a word and no trigram
        (" a skate|board on. a skate|board on. on a skate|board", {" on": 6}),
    ],
)
def test_trigrams_are_of_words(text, expected, penalties):
    assert penalties(text, trigram_penalty=3, opening_trigram_penalty=1) == expected


def test_repeats_are_of_words_in_this_sentence(penalties):
    text = " rides. a skate|board|er on a skate|board"
    assert penalties(text, repeat_penalty=2, repeatable_ids=[4]) == {" skate": 4, " on": 2}
