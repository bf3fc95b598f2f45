import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dhpv.processing.text import is_word, join_tokens, sentence_texts, split_sentences, split_tokens
from dhpv.processing.text_vocabulary import build_tokenizer


def rewrite(paragraph):
    return join_tokens(token for sentence in split_sentences(paragraph) for token in [*sentence, "."])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("a well-worn t-shirt - red", "a well-worn t-shirt - red"),
        ("It's the man's dog, isn't it?", "It's the man 's dog , isn't it ?"),
        ("the man’s and the zebras' legs", "the man 's and the zebras ' legs"),
        ("O'Shea's at 3 o'clock", "O'Shea 's at 3 o'clock"),
        ("Mr. Lee paid $3.5 at 11:40, for 1,000", "Mr. Lee paid $ 3.5 at 11:40 , for 1,000"),
        ("it says \"STOP\" and 'go'", "it says “ STOP ” and ‘ go '"),
        ("AT&T's black/white t.v.", "AT&T 's black/white t.v."),
        ("see http://www.example.org/a.", "see http://www.example.org/a ."),
        ("\ufeffcafe\u0301 Москва हिन्दी 東京", "café Москва हिन्दी 東 京"),
        ("有3.5只狗.猫穿T恤，看www.a.com和2本书", "有 3.5 只 狗 . 猫 穿 T 恤 ， 看 www.a.com 和 2 本 书"),
        ("人々か\u3099コーヒーとｶﾞ𠮷", "人 々 が コ ー ヒ ー と ｶﾞ 𠮷"),
        ("น้ำที่นี่", "น้ำ ที่ นี่"),
        ("고양이가 잔다", "고양이가 잔다"),
    ],
)
def test_tokens(text, tokens):
    assert split_tokens(text) == tokens.split()


@pytest.mark.parametrize(
    ("paragraph", "sentences"),
    [
        ("Mr. Smith is in St. Louis. He is 3.5 ft. away.", ["Mr. Smith is in St. Louis", "He is 3.5 ft. away"]),
        ("The sky is blue.A man walks.it rains", ["The sky is blue", "A man walks", "it rains"]),
        ("This is Main St. The road is wet.", ["This is Main St.", "The road is wet"]),
        ("A t.v. is by the t.v. Posters hang.", ["A t.v. is by the t.v.", "Posters hang"]),
        ("A U.S. Navy jet. It is No. 6.", ["A U.S. Navy jet", "It is No. 6"]),
        ("Michael J. Fox holds an X. The end.", ["Michael J. Fox holds an X", "The end"]),
        ('It says "Stop." A car waits.', ["It says “ Stop ”", "A car waits"]),
        ('It says "Stop!" in red. Why? Look!', ["It says “ Stop ! ” in red", "Why ?", "Look !"]),
        ("One... . Two\r\nlines.\n\nThree", ["One", "Two lines", "Three"]),
        ("He is 3. 5 dogs run.", ["He is 3", "5 dogs run"]),
        ("狗跑。猫呢？“好。”", ["狗 跑", "猫 呢 ？", "“ 好 ”"]),
        ("แมวนอนบนโซฟา เด็ก ๆ มา", ["แ ม ว น อ น บ น โ ซ ฟ า", "เ ด็ ก ๆ ม า"]),
        ("แมว นอน บน โซฟา แมว", ["แ ม ว น อ น บ น โ ซ ฟ า แ ม ว"]),
        (" ... !", []),
        ("", []),
    ],
)
def test_sentences(paragraph, sentences):
    assert split_sentences(paragraph) == [sentence.split() for sentence in sentences]


@pytest.mark.parametrize(
    "paragraph",
    [
        "The man's dog, a collie (maybe), costs $3.50; it's 50% grey. Is it his? Yes!",
        'The sign says "Stop!" The zebras\' legs are by the t.v. "Open" is on a door.',
        'It is on "21st St." There is a bus.',
        "Él come en el café. Москва большая. 東京です。",
        "3只狗在跑，男孩穿着T恤（红色）。他拿着iPhone 15。好看吗？好看！",
        "看板に「止まれ」とある。「ラーメン」は、500円です。",
        "แมวสีขาวนอนอยู่บนโซฟา มีสุนัข 2 ตัวอยู่ข้างหน้าต่าง",
        "ឆ្កែរត់។ ឆ្មាដេក។",
        "ခွေးပြေးသည်။ ကြောင်အိပ်သည်။",
        "ໝາແລ່ນ. ແມວນອນ.",
        "The sign says 東京 in red. The other one says 出口.",
    ],
)
def test_ordinary_text_comes_back_as_it_was(paragraph):
    assert rewrite(paragraph) == paragraph


@pytest.mark.parametrize(
    ("paragraph", "texts"),
    [
        ("the sky  is\nblue.A man’s dog ,runs", ["the sky is blue.", "A man’s dog ,runs"]),
        ('\ufeffIt says "Stop." Mr. J. Lee waits... Why?!', ['It says "Stop."', "Mr. J. Lee waits...", "Why?!"]),
        ("... A cafe\u0301 on Main St. The end.", ["A café on Main St.", "The end."]),
        ("狗在跑。 猫呢？好", ["狗在跑。", "猫呢？", "好"]),
        ("แมวนอนบนโซฟา  เด็ก ๆ มา", ["แมวนอนบนโซฟา", "เด็ก ๆ มา"]),
        (" . ", []),
        ("", []),
    ],
)
def test_sentences_as_typed(paragraph, texts):
    assert sentence_texts(paragraph) == texts


def test_a_sentence_without_its_stop_gets_that_of_its_script():
    assert rewrite("一只 狗 在 跑") == "一只狗在跑。"
    assert rewrite("犬が走る. A dog runs") == "犬が走る。A dog runs."


def test_the_saved_tokenizer_splits_scripts_without_spaces_alike():
    text = "有3只狗.猫穿t恤，说“好”。人々がコーヒーとｶﾞ𠮷 น้ำที่นี่ ໝາ ឆ្កែ។ ခွေး ཁྱི་ u.s的www.a.com和2"
    backend = build_tokenizer(["<unk>"]).backend_tokenizer
    pieces = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
    assert [piece for piece, _ in pieces] == split_tokens(text)


def test_sentences_get_a_capital_unless_the_word_has_its_own():
    assert rewrite("über all. iPhones ring") == "Über all. iPhones ring."
    assert join_tokens(["“", "go", "”", "it", "says", "."]) == '"Go" it says.'


TEXT = st.text(alphabet="aAsStv .!?,'\"()-3é東。，ก\n", max_size=40)


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(TEXT.filter(lambda text: "'s" not in text.lower()))  # a possessive alone is no sentence
def test_no_letter_is_lost_and_no_sentence_is_empty(paragraph):
    assert re.findall(r"\w", rewrite(paragraph).lower()) == re.findall(r"\w", paragraph.lower())
    assert all(any(map(is_word, sentence)) for sentence in split_sentences(paragraph))


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(TEXT)
def test_more_tokens_only_extend_the_text_so_it_can_be_streamed(paragraph):
    tokens = split_tokens(paragraph)
    assert all(join_tokens(tokens).startswith(join_tokens(tokens[:length])) for length in range(len(tokens)))


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(TEXT)
def test_typed_sentences_hold_the_letters_of_the_split_ones(paragraph):
    split = [re.findall(r"\w", "".join(sentence)) for sentence in split_sentences(paragraph)]
    assert [re.findall(r"\w", text) for text in sentence_texts(paragraph)] == split


def test_stanford_paragraphs_change_only_in_case_spacing_and_full_stops(shared_data):
    rows = json.loads((shared_data / "stanford/paragraphs_v1.json").read_text(encoding="utf-8"))

    def essence(text):
        return re.sub(r"[\s.]", "", text.lower().replace("`", "'"))

    assert [row["paragraph"] for row in rows if essence(rewrite(row["paragraph"])) != essence(row["paragraph"])] == []
