"""Paragraphs to sentences of tokens, and tokens back to ordinary text."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import regex

UNKNOWN = "<unk>"
FULL_STOP = "."

# A capital after these is no sign of a new sentence: "Mr. Smith", "St. Louis".
BEFORE_NAMES = ("mr.", "mrs.", "ms.", "dr.", "prof.", "st.", "mt.", "vs.", "e.g.", "i.e.")
ABBREVIATIONS = (*BEFORE_NAMES, "ave.", "blvd.", "rd.", "co.", "inc.", "ltd.", "jr.", "sr.", "etc.", "ft.", "approx.")
USUAL_OPENER = regex.compile(
    "(?:a|an|the|this|that|these|those|there|it|its|he|his|she|her|they|their|we|you|one|two|three|four|some|several"
    "|many|both|all|another|also|in|on|at|to|above|below|behind|beside|under|near|next)(?:'.+)?"
)

# Scripts written without spaces between words, by their full stop. Each of their characters is a token.
WIDE_STOP = "。"
_SCRIPTS_BY_STOP = {
    WIDE_STOP: r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ーｰ〆",
    "": r"\p{Thai}",  # a space ends the sentence
    "។": r"\p{Khmer}",
    "။": r"\p{Myanmar}",
    "།": r"\p{Tibetan}",
    FULL_STOP: r"\p{Lao}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}\p{Javanese}\p{Balinese}",
}
UNSPACED_SCRIPTS = "".join(_SCRIPTS_BY_STOP.values())
# With its accents and vowel signs, four of which Unicode files as letters.
UNSPACED_CHARACTER = rf"[{UNSPACED_SCRIPTS}][\p{{M}}ำຳﾞﾟ]*"
# Thai also puts spaces between the words of a list and around its repeat sign, so a short stretch is no sentence.
_THAI_SENTENCE_END = regex.compile(r"\s(?<=\p{Thai}{12}(?<!ๆ)\s)\s*(?=\p{Thai})(?!ๆ)")

WIDE_MARKS = frozenset("。｡！？，、：；・（）「」『』《》〈〉【】")  # these bring their own spacing
END_MARKS = frozenset("!?。｡！？؟।។။།")
STOPS = END_MARKS | {FULL_STOP, "…"}
OPENING_MARKS = frozenset("“‘([{«$#£€¿¡")
CLOSING_MARKS = frozenset("”')]}»）」』》〉】")
PAUSES = frozenset(",;:，、；：،")
ATTACHED_LEFT = STOPS | CLOSING_MARKS | PAUSES | {"'s", "%", "°"}
PLAIN_QUOTES = {"“": '"', "”": '"', "‘": "'"}

_INVISIBLE = "[\ufeff\u200b\u00ad]"
# Applied in order. A quote's side is settled here, from its neighbours, so that a token alone tells how to space it.
# All but the first keep the text's length, which `sentence_texts` relies on.
REPLACEMENTS = (
    (_INVISIBLE, ""),
    ("[’‘`]", "'"),
    (f'"|“(?![{UNSPACED_SCRIPTS}])', "”"),
    (r"(?<![^\s(\[])”(?=\S)", "“"),
    (r"(?<![^\s(\[“])'(?![sS]\b)(?=\w)", "‘"),
)

_SPACED = f"(?![{UNSPACED_SCRIPTS}])"
# Ranges of ASCII come first, here and below, only for speed.
_LETTER = f"(?:[a-z]++|(?![ -/]){_SPACED}[\\p{{L}}\\p{{M}}\\p{{N}}\u200c\u200d])"
_JOINER = rf"(?:[-&/_]|'(?!s(?!{_LETTER}))|(?<=\d)[.,:](?=\d)|\.(?=(?:com|org|net)\b))"
_TOKEN_FORMS = (
    UNKNOWN,
    f"(?![ -~]){UNSPACED_CHARACTER}",
    rf"\p{{L}}(?:\.{_SPACED}\p{{L}})+(?!{_SPACED}[\p{{L}}\p{{N}}])\.?",  # t.v., U.S.A.
    *(abbreviation.replace(".", r"\.") for abbreviation in ABBREVIATIONS),
    r"no\.(?= ?\d)",
    rf"(?:https?://|www\.)[^\s{UNSPACED_SCRIPTS}]*{_LETTER}",
    rf"(?:it|he|she|that|there|here|what|who|where|let)?'s(?!{_LETTER})",  # a contraction, or the possessive alone
    rf"{_LETTER}+(?:{_JOINER}{_LETTER}+)*",
    r"\S",
)
# The checkpoint's tokenizer runs this pattern too, so it keeps to the syntax that Oniguruma shares with `regex`.
TOKEN_PATTERN = f"(?i:{'|'.join(_TOKEN_FORMS)})"

_TOKEN = regex.compile(TOKEN_PATTERN)
_SCRIPTS = {stop: regex.compile(f"[{scripts}]") for stop, scripts in _SCRIPTS_BY_STOP.items()}
_REPLACEMENTS = [(regex.compile(pattern), replacement) for pattern, replacement in REPLACEMENTS]


def is_word(token: str) -> bool:
    return token == UNKNOWN or token[0].isalnum()


def split_tokens(text: str) -> list[str]:
    """The words and marks of `text`, in the letter case that they were written in."""
    return _TOKEN.findall(_normalized(text))


def split_sentences(paragraph: str) -> list[list[str]]:
    """Each sentence's tokens without its full stop; "!" and "?" stay. A sentence without a word is dropped."""
    return [sentence for part in _parts(paragraph) for sentence, _, _ in _find_sentences(split_tokens(part))]


def sentence_texts(paragraph: str) -> list[str]:
    """The sentences of `split_sentences` as they were typed, closing marks included, with white space collapsed."""
    texts = []
    for part in _parts(paragraph):
        matches = list(_TOKEN.finditer(_normalized(part)))
        for _, start, end in _find_sentences([match[0] for match in matches]):
            texts.append(" ".join(part[matches[start].start() : matches[end - 1].end()].split()))
    return texts


def _parts(paragraph: str) -> list[str]:
    """The visible text, cut where a sentence ends without any token to show it."""
    if paragraph.isascii():
        return [paragraph]
    return _THAI_SENTENCE_END.split(unicodedata.normalize("NFC", regex.sub(_INVISIBLE, "", paragraph)))


def _normalized(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    for pattern, replacement in _REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return text


def _find_sentences(tokens: list[str]) -> list[tuple[list[str], int, int]]:
    """Each sentence that has a word, with the start and the end of its stretch of `tokens`."""
    sentences: list[list[str]] = [[]]
    starts = [0]
    ended = False
    for position, token in enumerate(tokens):
        if ended and token not in STOPS and token not in CLOSING_MARKS:
            ended = False
            is_quotation_inside_sentence = tokens[position - 1] in CLOSING_MARKS and token.islower()
            if not is_quotation_inside_sentence and token not in PAUSES:
                sentences.append([])
                starts.append(position)
        sentence = sentences[-1]
        following = next((later for later in tokens[position + 1 : position + 3] if later not in CLOSING_MARKS), "")
        if token == FULL_STOP and sentence and _is_initial(sentence[-1], following):
            sentence[-1] += FULL_STOP
        elif token in STOPS:
            if token in END_MARKS and token != _full_stop(sentence):
                sentence.append(token)
            ended = True
        else:
            sentence.append(token)
            ended = ended or (token.endswith(FULL_STOP) and _abbreviation_ends_sentence(token, following))
    stretches = zip(sentences, starts, [*starts[1:], len(tokens)], strict=True)
    return [(sentence, start, end) for sentence, start, end in stretches if any(map(is_word, sentence))]


def _is_initial(token: str, following: str) -> bool:
    return len(token) == 1 and token.isupper() and following[:1].isupper() and not _is_usual_opener(following)


def _abbreviation_ends_sentence(abbreviation: str, following: str) -> bool:
    may_precede_name = abbreviation[0].isupper() or abbreviation in BEFORE_NAMES
    return following[:1].isupper() and (_is_usual_opener(following) or not may_precede_name)


def _is_usual_opener(word: str) -> bool:
    return USUAL_OPENER.fullmatch(word.lower()) is not None


@lru_cache(maxsize=1 << 16)
def _script_stop(token: str) -> str | None:
    """The full stop of the token's script, or None if that script has spaces."""
    return next((stop for stop, script in _SCRIPTS.items() if script.match(token)), None)


def _full_stop(sentence: list[str]) -> str:
    """That of the script which most of the last words are in: an English sentence may quote a Chinese sign."""
    if "".join(recent := sentence[-40:]).isascii():
        return FULL_STOP
    stops = [_script_stop(token) for token in recent if token[0].isalpha()]
    unspaced = [stop for stop in stops if stop is not None]
    return unspaced[-1] if unspaced and 2 * len(unspaced) >= len(stops) else FULL_STOP


def _touches_previous(sentence: list[str]) -> bool:
    """Whether its script wants no space before the last token. Chinese and Japanese want none by a number either."""
    if len(sentence) < 2:
        return False
    unspaced = sum(_script_stop(token) is not None for token in sentence[-2:])
    return unspaced == 2 or sentence[-1] in WIDE_MARKS or (unspaced == 1 and _full_stop(sentence) == WIDE_STOP)


def join_tokens(tokens: Iterable[str]) -> str:
    """Ordinary text from tokens in which a full stop closes each sentence. More tokens only ever add to its end."""
    pieces: list[str] = []
    sentence: list[str] = []
    needs_capital, needs_space, has_end_mark, is_ascii = True, False, False, True
    for token in tokens:
        if token == FULL_STOP:
            if not has_end_mark:
                pieces.append(_full_stop(sentence))
            needs_space = WIDE_MARKS.isdisjoint(pieces[-2:])  # a closing quote may follow the mark
            needs_capital, has_end_mark, is_ascii, sentence = True, False, True, []
            continue
        sentence.append(token)
        is_ascii = is_ascii and token.isascii()
        if needs_space and token not in ATTACHED_LEFT and (is_ascii or not _touches_previous(sentence)):
            pieces.append(" ")
        if needs_capital and is_word(token):
            needs_capital = False
            if token.islower():  # "iPhone" keeps its spelling
                token = token[0].title() + token[1:]
        pieces.append(PLAIN_QUOTES.get(token, token))
        needs_space = token not in OPENING_MARKS and token not in WIDE_MARKS
        if token not in CLOSING_MARKS:
            has_end_mark = token in END_MARKS or token.endswith(FULL_STOP)
    return "".join(pieces)
