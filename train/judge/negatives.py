"""Hard negatives for Eq. 16: false sentences that differ little from true ones."""

import random
import re

# Within a kind, no word is another name for the same thing.
KINDS = [
    line.split()
    for line in (
        "white black red blue green yellow brown pink orange purple",
        "two three four five",
        "man woman",
        "men women",
        "boy girl",
        "standing sitting lying jumping",
        "left right",
        "above below",
        "open closed",
        "large small",
        "long short",
        "cloudy clear",
        "wooden metal plastic brick glass",
        "hat helmet tie backpack scarf watch",
        "shorts pants gloves glasses boots",
        "shirt jacket dress",
        "fence building tree sign bench pole car bus boat bicycle",
        "trees buildings mountains people cars flowers rocks clouds",
        "grass sand snow water road carpet",
        "table bed couch chair window door lamp mirror shelf",
        "plate bowl cup bottle fork knife napkin book phone",
        "dog cat horse cow sheep bird",
    )
]
_KIND_OF = {word: kind for kind in KINDS for word in kind}


def with_one_word_swapped(sentence: str, paragraph: str, generator: random.Random) -> str | None:
    """The sentence with one colour, count, pose or thing replaced by one that its `paragraph` does not mention."""
    mentioned = set(re.findall(r"\w+", paragraph.lower()))
    swaps = [
        (match, others)
        for match in re.finditer(r"\w+", sentence)
        if (others := [word for word in _KIND_OF.get(match[0].lower(), ()) if word not in mentioned])
    ]
    if not swaps:
        return None
    match, others = generator.choice(swaps)
    before, word = sentence[: match.start()], generator.choice(others)
    before = re.sub(r"\b([Aa])n? $", r"\1n " if word[0] in "aeiou" else r"\1 ", before)
    return before + (word.capitalize() if match[0].istitle() else word) + sentence[match.end() :]
