"""The LSTM Worker's vocabulary: lower-case words with their usual spellings, learned from text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from .text import FULL_STOP, REPLACEMENTS, TOKEN_PATTERN, UNKNOWN, is_word, join_tokens, split_sentences

PAD, BOS = "<pad>", "<bos>"
RESERVED_TOKENS = (PAD, BOS, UNKNOWN, FULL_STOP)
PAD_ID, BOS_ID, UNKNOWN_ID, FULL_STOP_ID = range(len(RESERVED_TOKENS))


def sentence_spans(ids: Sequence[int]) -> list[range]:
    """Where each sentence lies in a paragraph's ids. The last may have been cut short."""
    length = sum(index != PAD_ID for index in ids)
    ends = [end for end, index in enumerate(ids, 1) if index == FULL_STOP_ID or end == length]
    return [range(start, end) for start, end in pairwise([0, *ends])]


class WordVocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerFast, spellings: Sequence[str]) -> None:
        self.ids = tokenizer.get_vocab()
        spelt = {spelling.lower(): spelling for spelling in spellings}
        self.tokens = [spelt.get(token, token) for token in sorted(self.ids, key=self.ids.__getitem__)]
        self.starts_word = [is_word(token) for token in self.tokens]

    def encode(self, paragraph: str) -> list[list[int]]:
        return [
            [*(self.ids.get(token.lower(), UNKNOWN_ID) for token in sentence), FULL_STOP_ID]
            for sentence in split_sentences(paragraph)
        ]

    def first_words(self, ids: list[int], count: int) -> list[int]:
        """Marks count too, as they do when the LSTM writes."""
        return ids[:count]

    def decode(self, ids: Sequence[int]) -> str:
        return join_tokens(self.tokens[index] for index in ids)


def frequent_tokens(paragraphs: Iterable[str], min_count: int) -> list[str]:
    """The tokens used `min_count` times or more, commonest first, each as it is usually spelt inside a sentence."""
    counts: Counter[str] = Counter()
    spelling_counts: Counter[str] = Counter()
    for paragraph in paragraphs:
        for sentence in split_sentences(paragraph):
            counts.update(token.lower() for token in sentence)
            first = next(position for position, token in enumerate(sentence) if is_word(token))
            # The capital that opens a sentence says nothing of the word, but those of "TV" and "iPhone" do.
            has_inner_capital = any(map(str.isupper, sentence[first][1:]))
            spelling_counts.update(sentence[first if has_inner_capital else first + 1 :])

    spellings = defaultdict(list)
    for spelling in spelling_counts:
        spellings[spelling.lower()].append(spelling)
    frequent = [token for token, count in counts.items() if count >= min_count and token not in RESERVED_TOKENS]
    return [
        max([token, *sorted(spellings[token])], key=spelling_counts.__getitem__) if is_word(token) else token
        for token in sorted(frequent, key=lambda token: (-counts[token], token))
    ]


def build_tokenizer(tokens: Iterable[str]) -> PreTrainedTokenizerFast:
    """A word-level tokenizer that numbers `tokens`, in lower case, in their order."""
    tokenizer = Tokenizer(models.WordLevel({token.lower(): index for index, token in enumerate(tokens)}, UNKNOWN))
    replacements = [normalizers.Replace(Regex(pattern), replacement) for pattern, replacement in REPLACEMENTS]
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *replacements, normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(TOKEN_PATTERN), behavior="removed", invert=True)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=PAD, bos_token=BOS, unk_token=UNKNOWN, model_input_names=["input_ids"]
    )
