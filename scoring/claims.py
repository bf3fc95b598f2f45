"""What each sentence of a paragraph claims, and how much of that is new. The word lists are English."""

from collections.abc import Sequence
from functools import lru_cache

import regex
import snowballstemmer

_PRONOUN = regex.compile(r"(?i)\W*(?:he|she|it|they|his|her|its|their)\b")
_WEATHER = regex.compile(r"(?i)it(?: is|['’]s) (?:an? )?(?:\w+ )?(?:day|night)")
_CLITIC = regex.compile(r"n['’]t\b|['’](?:s|re|ve|ll)\b")
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\p{L}[\p{L}\p{M}]*|\p{N}+")
_PLURALS = {"men": "man", "women": "woman", "people": "person", "children": "child", "feet": "foot", "leaves": "leaf"}
_PLURALS |= {"buses": "bus", "knives": "knife", "shelves": "shelf"}
# Words that name nothing in the photo.
_EMPTY = frozenset(
    """a an the this that these those there here it its he his him she her they their them we you i s is are was were be
    been being has have had having do does can could may might will would and or but also too as so of in on at to from
    with by for into onto over under above below behind beside besides near next front back top bottom side sides left
    right middle center around along across between through up down out off inside outside some several many few more
    other others another each both all any one very quite which who what where while like such appears appear seems seem
    seen see visible shown shows show looks image picture photo photograph scene view background foreground distance
    color colored colour coloured located""".split()  # noqa: SIM905
)


def claims(sentences: Sequence[str]) -> list[str]:
    """Each sentence in a form that stands alone: one that opens with a pronoun follows the last that does not."""
    result, antecedent = [], ""
    for sentence in map(str.strip, sentences):
        if _WEATHER.match(sentence):
            result.append(sentence)
        elif antecedent and _PRONOUN.match(sentence):
            result.append(f"{antecedent} {sentence}")
        else:
            result.append(antecedent := sentence)
    return result


def new_words(sentences: Sequence[str]) -> list[int]:
    """How many content words each sentence has that no earlier one has, in any inflection."""
    counts: list[int] = []
    seen: set[str] = set()
    for sentence in sentences:
        words = {_stem(word) for word in _WORD.findall(_CLITIC.sub("", sentence.lower())) if word not in _EMPTY}
        counts.append(len(words - seen))
        seen |= words
    return counts


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    return snowballstemmer.stemmer("english").stemWord(_PLURALS.get(word, word))
