"""Slips of sense that n-gram metrics pay for, found by patterns of English."""

import re
from functools import lru_cache
from typing import NamedTuple

_COLOUR = r"(?:black|white|red|green|blue|yellow|brown|gray|silver|orange|pink|purple|tan|beige|gold|blonde)\b"
_COLOURS = rf"\b{_COLOUR}(?:(?:,| and|, and)? {_COLOUR}){{0,4}}"  # bounded, to keep the search linear
_SHADE = "(?:also|light|dark|bright|painted|mostly)"

COLOUR = re.compile(_COLOUR)
RED_THING = re.compile(rf"(?P<colours>{_COLOURS}) (?:colored )?(?!{_COLOUR}|(?:and|in|with|on|color)\b)(?P<thing>\w+)")
THING_IS_RED = re.compile(
    rf"^(?:the|his|her|its|their) (?:\w+ )?(?P<thing>\w+) (?:is|are) (?:{_SHADE} )?(?P<colours>{_COLOURS})"
)
THERE_IS = re.compile(rf"there (?:is|are) (?:(?:also|an?|some|two|large|small|tall|and|{_COLOUR}),? )*(\w+)")
INTRODUCES = {
    "male": re.compile(r"(?<!the )\b(?:m[ae]n|boys?|guy|male)\b"),
    "female": re.compile(r"(?<!the )\b(?:wom[ae]n|girls?|lady|female)\b"),
}
REFERS_TO = {
    "male": re.compile(r"\b(?:he|his|him|the (?:man|boy))\b"),
    "female": re.compile(r"\b(?:she|her|the (?:woman|girl|lady))\b"),
}


class Slips(NamedTuple):
    """How often a paragraph does each. A text about two like things may be right to."""

    colour_changes: int  # "The plane is white. The plane is yellow."
    person_changes: int  # "A man is surfing. She is wet."
    reintroductions: int  # "A plate is on a table. There is a plate on the table."


class _Sentence(NamedTuple):
    words: frozenset[str]
    colourings: tuple[tuple[str, frozenset[str]], ...]
    introduced: frozenset[str]
    referred_to: frozenset[str]
    announced: str | None  # the thing after "There is"


def count_slips(paragraph: str) -> Slips:
    first_colours: dict[str, frozenset[str]] = {}
    people: frozenset[str] = frozenset()
    said: set[str] = set()
    colour_changes = person_changes = reintroductions = 0
    for sentence in map(_read, paragraph.split(".")):
        for thing, colours in sentence.colourings:
            first = first_colours.setdefault(thing, colours)
            colour_changes += not (colours <= first or first <= colours)
        people = (people | sentence.introduced) or sentence.referred_to
        person_changes += not sentence.referred_to <= people
        reintroductions += sentence.announced in said
        said |= sentence.words
    return Slips(colour_changes, person_changes, reintroductions)


@lru_cache(maxsize=4096)  # the rewrites of a paragraph share all their sentences but one
def _read(sentence: str) -> _Sentence:
    text = " ".join(sentence.lower().replace("grey", "gray").split())
    colourings = (*THING_IS_RED.finditer(text), *RED_THING.finditer(text))
    announcement = THERE_IS.match(text)
    return _Sentence(
        words=frozenset(map(_singular, re.findall(r"\w+", text))),
        colourings=tuple(
            (_singular(found["thing"]), frozenset(COLOUR.findall(found["colours"]))) for found in colourings
        ),
        introduced=frozenset(sex for sex, pattern in INTRODUCES.items() if pattern.search(text)),
        referred_to=frozenset(sex for sex, pattern in REFERS_TO.items() if pattern.search(text)),
        announced=_singular(announcement[1]) if announcement else None,
    )


def _singular(word: str) -> str:
    return word.removesuffix("s")
