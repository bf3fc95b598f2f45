import json
import random

import pytest
from pycocoevalcap.cider.cider import Cider

from dhpv.scoring import score, tokenize

CASES = {
    "A dog, a cat; and: birds...": "a dog a cat and birds",
    "The man's hat isn't red. They're here; I cannot go.": "the man 's hat is n't red they 're here i can not go",
    "It’s the dogs’ “big” day — isn’t it?": "it 's the dogs big day is n't it",
    "Mr. Lee lives on Main St. in the U.S. with a t.v.": "mr. lee lives on main st. in the u.s. with a t.v.",
    "A cat sits on it.The end": "a cat sits on it.the end",
    "A bus (red) [old] {big}": "a bus -lrb- red -rrb- -lsb- old -rsb- -lcb- big -rcb-",
    "It is 3:10, costs $1,000.50 or 5% and is 3/4 full": "it is 3:10 costs $ 1,000.50 or 5 % and is 3/4 full",
    "A black-and-white and/or 4-way sign at 5 o'clock": "a black-and-white and/or 4-way sign at 5 o'clock",
    "John F. Kennedy sees a B. The bus is No. 5. Say no. Go": "john f. kennedy sees a b the bus is no. 5 say no go",
    "Wow!! AT&T & Dunkin' at www.example.com": "wow !! at&t & dunkin' at www.example.com",
    "Café crème ½ £5 €5 Привет 猫": "café crème 1/2 # 5 $ 5 привет 猫",
    "A heart ❤️ and a face 😀 :) <unk>": "a heart ❤ and a face :-rrb- <unk>",
    "They wash. Miss. Lee is ill. A hat., a cap": "they wash miss. lee is ill a hat. a cap",
    "The letter A.": "the letter a",
    "": "",
    " . , -- ": "",
}


@pytest.mark.parametrize(("text", "tokens"), CASES.items())
def test_known_cases(text, tokens):
    assert tokenize(text) == tokens.split()


@pytest.mark.parametrize("space", ["\n", "\r", "\r\n", "\t", "  ", " \n\n ", "\xa0", "\x85", "\u2028", "\f"])
def test_any_white_space_is_one_space(space):
    for text, tokens in CASES.items():
        assert tokenize(space + text.replace(" ", space) + space) == tokens.split()


def test_an_accent_typed_apart_gives_the_same_word():
    assert tokenize("Cafe\u0301.") == ["caf\xe9"]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("有3.5只狗，穿“T恤”（红）。", "有 3.5 只 狗 穿 t 恤 红"),
        ("一只 狗 , 在 跑 。", "一 只 狗 在 跑"),
        ("「コーヒー」か\u3099、𠮷！", "コ ー ヒ ー が 𠮷"),
        ("น้ำ\u200bที่นี่ ឆ្មា។", "น้ำ ที่ นี่ ឆ្ មា"),
        ("고양이가 잔다.", "고양이가 잔다"),
        ("Red，as in Java", "red ， as in java"),
    ],
)
def test_scripts_without_spaces_are_read_by_character(text, tokens):
    assert tokenize(text) == tokens.split()


def test_chinese_scores_as_its_characters_do_in_pycocoevalcap():
    predictions, references = ["黑狗在雪地里跑", "桌上有三个苹果"], ["黑狗在雪地上跑", "桌子上有三个苹果"]
    spaced = [{row: [" ".join(text)] for row, text in enumerate(texts)} for texts in (references, predictions)]
    cider = score([f"{text}。" for text in predictions], references)["cider"]
    assert cider == pytest.approx(Cider().compute_score(*spaced)[0])
    assert cider > 5


def test_a_token_is_cut_at_the_longest_length():
    assert tokenize("7" * 1200) == ["7" * 500, "7" * 500, "7" * 200]


def test_known_cases_and_careless_typing_agree_with_java(official_tokens):
    words = "a B I dog DOG The It cat's don't I'm o'clock St Mr etc no U.S t.v 5 3.5 1,000 4th 3/4 café e-mail AT&T s"
    marks = [" "] * 30 + [". ", ", "] * 5 + [*".,-/'\"()!?:;&%$#*_+=[]’“”‘–…@~", " '", "' ", "...", " - ", "., "]
    draw = random.Random(0).choice
    typed = ["".join(draw(words.split()) + draw(marks) for _ in range(3)) + " end" for _ in range(3000)]
    official = official_tokens([*CASES, *typed])
    assert official[: len(CASES)] == list(CASES.values())
    # `split` also parts the numbers that Java joins with a no-break space, as CIDEr-D and BLEU do.
    differing = [
        text for text, tokens in zip(typed, official[len(CASES) :], strict=True) if tokenize(text) != tokens.split()
    ]
    assert len(differing) <= 3, differing


def test_stanford_and_published_paragraphs_agree_with_java(official_tokens, stanford_rows, shared_data):
    texts = [row["paragraph"] for row in stanford_rows]
    for name in ("ora_test", "ora_val", "ora_xe_test", "instructblip_test"):
        texts += [row["caption"] for row in json.loads((shared_data / "published" / f"{name}.json").read_bytes())]
    assert len(texts) == 29_514
    official = official_tokens(texts)
    assert [text for text, tokens in zip(texts, official, strict=True) if " ".join(tokenize(text)) != tokens] == []
