"""Captions to the tokens that published scores count: Penn Treebank tokens in lower case, without punctuation.

The rules reproduce the behaviour of the Stanford tokenizer (3.4.1) as pycocoevalcap runs it, oddities included: it
keeps "it.The" whole, and "!!" and "-lrb-" count as words. At each place the rule with the longest match wins, and the
earlier of two. What must follow a token counts towards that length, and is then read again.

Scripts without spaces are the exception. There that tokenizer takes a clause for a word, and this one each character.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import chain

import regex

LONGEST_TOKEN = 500  # characters; bounds each rule's search, so that time stays linear in the length of any text

# The same as the processor's, which a test checks.
UNSPACED_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}ーｰ〆\p{Thai}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\p{Lao}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}\p{Javanese}\p{Balinese}"
)
UNSPACED_CHARACTER = rf"[{UNSPACED_SCRIPTS}][\p{{M}}ำຳﾞﾟ]*"

_PUNCTUATION = frozenset(["", "'", "''", "`", "``", ".", "...", "?", "!", ",", ":", ";", "-", "--"])

# These can end a sentence, so they are split from a single letter that follows without a space.
_CLOSING_ABBREVIATIONS = """
    jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri
    ala ariz calif colo conn ct dak fla ga ind kans? ky md mich minn mo mont neb nev okla penn tenn va vt wisc? wyo
    assn bancorp bhd bros co corp cos inc intl ltd plc rt sys univ bldg blvd rd sq esq jr sr ed[.]d ph[.]d
    al est etc ext seq tel pp?t(?-i:[ey])s?
    (?-i:A)(?:rk|z) (?-i:D)el (?-i:I)ll (?-i:L)a (?-i:M)[ai]ss (?-i:O)re (?-i:P)a (?-i:T)ex (?-i:W)ash
"""
_OPENING_ABBREVIATIONS = """
    mr mrs ms messrs mme mlle msgr drs? profs? hon rev pres treas govs? sens? reps? attys? supts? insp det asst assoc
    adm brig capt cmdr col comdr cpl ens gen lieut lt maj pfc pvt sfc sgt spc alex jos wm
    ave ft mt st ste cie dept elec invt natl m(?-i:[ft])g adj adv cf ph vs a[.]k[.]a
"""
_BEFORE_NUMBERS = "art ca figs? nos? op pp prop"
# Before one of these, capitalised, the stop after a single letter ends a sentence instead of marking an initial.
_SENTENCE_OPENERS = """
    a about according additionally after an as at but earlier he her here however if in it last many more mr[.] ms[.]
    now once one other our she since so some such that the their then there these they this we what when while yet you
"""
_FILE_TYPES = """
    bat bmp class cgi cpp c dll docx? exe gif gz html? h jar java jpe?g mov mp3 pdf php pl png ppt ps py sql tar txt
    wav xml x zip
"""

_SPELLINGS = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
    | {"¢": "cents", "£": "#", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
    | dict.fromkeys("¤€₠\x80", "$")
    | dict.fromkeys("’›\x92", "'")
    | dict.fromkeys("‘‛‹\x91", "`")
    | dict.fromkeys("“«\x93", "``")
    | dict.fromkeys("”»\x94", "''")
)
_ROUND_BRACKETS = str.maketrans({"(": "-lrb-", ")": "-rrb-"})
_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">"}


def _any_of(words: str) -> str:
    return f"(?i:{'|'.join(words.split())})"


def _respelt(token: str) -> str:
    return token.translate(_SPELLINGS)


def _dropped(token: str) -> str:
    return ""


def _unhyphenated(token: str) -> str:
    return token.replace("\xad", "")


def _unescaped(token: str) -> str:
    return regex.sub("(?i)&(?:amp|lt|gt);", lambda entity: _ENTITIES[entity[0].lower()], token)


_APOSTROPHE = "['’\x92]"
_APOSTROPHE_LIKE = "['’\x92`‘‛\x91]"
_LETTER = r"[\p{L}\p{M}\xad]"
_WORD = rf"{_LETTER}[\p{{L}}\p{{M}}\xad\d]*(?:[.!?]{_LETTER}[\p{{L}}\p{{M}}\xad\d]*)*"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = rf"[nN]{_APOSTROPHE_LIKE}[tT]"
_PART = rf"(?:[dDoOlL]{_APOSTROPHE_LIKE}[\p{{L}}\d])?[\p{{L}}\d]+"
_COMPOUND = rf"{_PART}(?:[-_\u058a\u2010\u2011]{_PART})*"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{_ACRONYM}\.|[A-Za-z0-9\xad]+))+"
_JOINED_CAPITALS = r"[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"
_SLASHED_PART = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_URL_PATH = r"""[^ "<>|()]+[^ "<>|.!?(){},-]"""

# (the token, what must follow it, how it is written)
_RULE_TABLE: list[tuple[str, str, Callable[[str], str]]] = [
    (r"(?i:c\+\+|[cf]#)", "", str),
    ("(?i:can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))", "(?i:not|na|ta|me)", str),
    (r"</?[A-Za-z][A-Za-z0-9_:.-]*>|<[A-Za-z][A-Za-z0-9_:.-]*/>|<[!?][A-Za-z-][^> ]*>", "", str),
    ("(?i:&(?:md|mdash|ndash|nbsp|quot|apos);)|[\x96\x97–—―…]", "", _dropped),
    ("(?i:&(?:amp|lt|gt);)", "", _unescaped),
    ("&#[0-9]+;", "", str),
    (_WORD, _CLITIC, _unhyphenated),
    (r"[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*", _NOT, _unhyphenated),
    (_WORD, "", _unhyphenated),
    # Words whose apostrophe stays in them.
    (rf"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|[2-9]0s|till?|cause)|(?i:dunkin|somethin|ol|[ldj]){_APOSTROPHE}", "", str),
    (rf"[A-HJ-XZn]{_APOSTROPHE_LIKE}\p{{L}}{{2,}}|[oO]{_APOSTROPHE_LIKE}[oO]", "", str),
    (rf"\p{{L}}+[aeiouyAEIOUY]{_APOSTROPHE_LIKE}[aeiouA-Z]\p{{L}}*", "", str),
    (_any_of("cont'd[.]? nor'easter c'mon e'er s'mores ev'ry li'l nat'l"), "", str),
    (f"[yY]{_APOSTROPHE}", r"\p{L}", str),
    ("'[tT]", "(?i:is|was)", str),
    # Addresses.
    (r"""(?i:https?)://[^ "<>|(){}]+[^ "<>|.!?(){},-]""", "", str),
    (rf"""(?i:www)\.(?:[^ "<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}(?:/{_URL_PATH})?""", "", str),
    (rf"""(?:[^ "`'<>|.!?(){{}},-_$]+\.)+(?i:com|net|org|edu)(?:/{_URL_PATH})?""", "", str),
    (r"""<?[A-Za-z0-9][^ "<>|(){}]*@(?:[^ "<>|(){}.]+\.)*[^ "<>|(){}.]+>?""", "", str),
    (rf"@[A-Za-z_][A-Za-z_0-9]*|#{_LETTER}+", "", str),
    (_CLITIC, "[^A-Za-z]", _respelt),
    (_NOT, "[^A-Za-z]", _respelt),
    # Dates, numbers and money.
    (r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}", "", str),
    (r"[-+]?(?:\d*(?:[.:,\xad]\d+)+|\d+)", "", _unhyphenated),
    ("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)", "", str),
    (r"(?:\d{1,4}-)?\d{1,4}(?:\\?/|⁄)\d{1,4}", "", str),
    (_any_of("-[lr][rcs]b- pro- anti-"), "", str),
    (rf"{_APOSTROPHE}[0-9][0-9]", " ", str),
    (rf"{_SLASHED_PART}(?:\\?/{_SLASHED_PART}){{1,2}}", "", str),
    (r"[A-Z]*\$", "", str),
    # Full stops that stay on their word.
    (rf"{_any_of(_CLOSING_ABBREVIATIONS)}\.", "..?", str),
    (rf"{_any_of(_OPENING_ABBREVIATIONS)}\.", "", str),
    ("[A-Za-z]", rf"\. +(?:$|(?=[A-Z]){_any_of(_SENTENCE_OPENERS)} )", str),
    (rf"(?:{_ACRONYM}|[A-Za-z])\.", "", str),
    (rf"{_any_of(_BEFORE_NUMBERS)}\.", r" ?\d", str),
    (rf"[\p{{L}}\d]+(?:\.[\p{{L}}\d]+)*\.{_any_of(_FILE_TYPES)}", "[ .?!,]", str),
    (rf"(?:{_WORD}|{_COMPOUND}|{_DOTTED_COMPOUND}|{_JOINED_CAPITALS})\.", "[,;:、]", _unhyphenated),
    # Compounds.
    (_DOTTED_COMPOUND, "", _unhyphenated),
    (_COMPOUND, "", str),
    (_JOINED_CAPITALS, "", _unescaped),
    # Faces, quotes and other marks.
    (r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "[^A-Za-z0-9]", lambda token: token.translate(_ROUND_BRACKETS)),
    (r"[-^x=~<>']_[-^x=~<>']", "", str),
    ("'", "[A-Za-z][^ ]", _dropped),
    (_CLITIC, "", _respelt),
    (_NOT, "", _respelt),
    (r"""''|["']|\.{3,}|-{2,4}""", "", _dropped),
    ("[`‘-‟‹›«»\x91-\x94]{1,2}", "", _respelt),
    (r"[?!]+|\*+|_+|#+|@+|-+|<<|>>", "", str),
    (r"[!-~\x80¡-¿×÷।॥،؛؟‖‗†-‣‰-‸※‾-⁂⁄⁺-⁾₊-₎₠₤€฿℀-⅏⅓-⅞←-⯿、。〒・！-／：-＠［-｀｛-･￠￡￥￦]", "", _respelt),
]
_RULES = [(regex.compile(f"({token}){context}").match, write) for token, context, write in _RULE_TABLE]

_PLAIN_WORD = regex.compile("(?i)(?!cannot|gonna|wanna|gotta|lemme|gimme)([a-z]+),?", regex.ASCII).fullmatch
# The Java tokenizer drops all that is beyond 16 bits, most emoji among it, and the marks that emoji are built with.
_UNREAD = regex.compile("[\0\u20d0-\u20ff\ufe00-\ufe0f\U00010000-\U0010ffff]")
# Tokens depend on what lies across a space only after a full stop, which follows an initial or precedes a number.
_BINDING_SPACE = re.compile(r"\.(?:(?<=(?<![A-Za-z])[A-Za-z]\.)\s+|\s+(?=\d))")
_OPENER = regex.compile(f"(?=[A-Z]){_any_of(_SENTENCE_OPENERS)},?").fullmatch
_UNSPACED = regex.compile(UNSPACED_CHARACTER)
_UNSPACED_PUNCTUATION = regex.compile(rf"(?=\p{{P}})[{UNSPACED_SCRIPTS}·\u3000-\u30ff\ufe10-\ufe6f\uff00-\uff65]")


def tokenize(text: str) -> list[str]:
    """The tokens that pycocoevalcap scores. Any run of white space, line breaks included, counts as one space."""
    return list(chain.from_iterable(map(tokenize_piece, split_pieces(text))))


def split_pieces(text: str) -> list[str]:
    """Cut a text at the spaces that no rule looks across. Pieces recur, so each is tokenized only once."""
    text = _BINDING_SPACE.sub(".\0", text)
    if not text.isascii() and _UNSPACED.search(text):
        text = _UNSPACED.sub(r" \g<0> ", _UNSPACED_PUNCTUATION.sub(" ", text))
    return text.split()


def is_sentence_opener(word: str) -> bool:
    return _OPENER(word) is not None


@lru_cache(maxsize=1 << 17)
def tokenize_piece(piece: str) -> tuple[str, ...]:
    if plain := _PLAIN_WORD(piece):
        return (plain[1].lower(),)
    piece = unicodedata.normalize("NFC", piece)
    if _UNSPACED.fullmatch(piece):
        return (piece,)
    piece = _UNREAD.sub(" ", piece) + " "
    tokens = []
    position = 0
    while position < len(piece):
        if piece.startswith((" ", ". ", ", "), position):  # how most pieces end; no rule would keep it
            position += 1
            continue
        end, token, token_end = position, "", position + 1  # a character that no rule takes is dropped
        for rule, write in _RULES:
            found = rule(piece, position, position + LONGEST_TOKEN)
            if found and found.end() > end:
                end, token, token_end = found.end(), write(found[1]), found.end(1)
        if token not in _PUNCTUATION:
            tokens.append(token.lower())
        position = token_end
    return tuple(tokens)
