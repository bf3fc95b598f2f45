"""The n-gram core: one pass over token ids gives what both CIDEr-D and BLEU need.

N-grams live in tries that are stored as hash tables: the key of an n-gram is the node of its first n - 1 tokens beside
its last token, so equal keys are equal n-grams. One trie holds the weights of the corpus's common n-grams. Another,
small enough for the processor's cache, holds the n-grams of one image's references and of its candidates so far.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiling import compiled, inlined

ORDERS = 4
ROOT = 1 << 30  # the node of the empty n-gram
USED = 1 << 31  # set in every key, since 0 marks a free slot
NONE = -1
WORKING_SLOTS = 1 << 14

CORPUS_NODE = np.dtype([("key", "i8"), ("weight", "f8"), ("node", "i4")], align=True)
# `count` is the n-gram's occurrences so far in the text numbered `text`; `posting` opens its list of references.
IMAGE_NODE = np.dtype(
    [("key", "i8"), ("weight", "f8"), ("corpus_node", "i4"), ("text", "i4"), ("count", "i4"), ("posting", "i4")],
    align=True,
)
POSTING = np.dtype([("reference", "i4"), ("count", "i4"), ("next", "i4")], align=True)
OCCURRENCE = np.dtype([("node", "i4"), ("earlier", "i4")], align=True)


class Texts(NamedTuple):
    """Text i is `tokens[starts[i]:starts[i + 1]]`, less its negative entries."""

    tokens: np.ndarray  # int32
    starts: np.ndarray  # (texts + 1,) int64


class Weights(NamedTuple):
    """Squared inverse document frequencies. `rare` is that of every n-gram found in one document or in none."""

    common: np.ndarray  # a hash table of CORPUS_NODE
    rare: float


class Matches(NamedTuple):
    cider: np.ndarray  # (n,)
    clipped: np.ndarray  # (n, 4) n-grams found in a reference, each at most as often as one reference has it
    lengths: np.ndarray  # (n,)
    closest_lengths: np.ndarray  # (n,) of the reference nearest in length, the shorter of two


class _Image(NamedTuple):
    """Working memory for one image at a time."""

    trie: np.ndarray  # a hash table of IMAGE_NODE
    taken: np.ndarray  # its used slots, so that emptying it costs no more than filling it did
    postings: np.ndarray  # linked lists of the references that hold an n-gram
    lengths: np.ndarray  # of each reference
    squares: np.ndarray  # (references + 1, 4) squared norms of the tf-idf vectors; the last row is the candidate's
    products: np.ndarray  # (references, 4) clipped dot products with the candidate's
    ngrams: np.ndarray  # (words, 4) the OCCURRENCE of each n-gram of the text last read, at its last word


def weigh(corpus: Texts, document_starts: np.ndarray) -> Weights:
    """Count the documents that hold each n-gram. Document d is texts `document_starts[d]:document_starts[d + 1]`."""
    documents = len(document_starts) - 1
    document = np.repeat(np.arange(documents), np.diff(corpus.starts[document_starts]))
    text_end = np.repeat(corpus.starts[1:], np.diff(corpus.starts))
    last = np.arange(len(corpus.tokens))  # where each n-gram ends
    parents = np.full(len(last), ROOT)
    common_keys: list[np.ndarray] = []
    common_frequencies = []
    for _ in range(ORDERS):
        keys, ngrams = np.unique(parents << 32 | USED | corpus.tokens[last], return_inverse=True)
        pairs = np.sort(ngrams << 32 | document[last])
        frequencies = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32)
        is_common = frequencies > 1
        nodes = sum(map(len, common_keys)) + np.cumsum(is_common) - 1
        common_keys.append(keys[is_common])
        common_frequencies.append(frequencies[is_common])
        grows = is_common[ngrams] & (last + 1 < text_end[last])  # what extends a rare n-gram is rare
        last, parents = last[grows] + 1, nodes[ngrams[grows]]

    weights = np.log(documents / np.concatenate(common_frequencies)) ** 2
    table = np.zeros(_slots_for(len(weights)), CORPUS_NODE)
    _fill(table, np.concatenate(common_keys), weights)
    return Weights(table, math.log(documents) ** 2)


def match(
    candidates: Texts,
    images: np.ndarray,
    references: Texts,
    image_starts: np.ndarray,
    weights: Weights,
    sigma: float | None,
) -> Matches:
    """Compare candidate i with references `image_starts[images[i]]:image_starts[images[i] + 1]`."""
    first, end = image_starts[images], image_starts[images + 1]
    most_references = (end - first).max(initial=0)
    reference_words = (references.starts[end] - references.starts[first]).max(initial=0)
    candidate_words = np.diff(candidates.starts).max(initial=0)
    # Room for the references twice over, so that reading them again when the trie is full costs a bounded share.
    slots = max(WORKING_SLOTS, _slots_for(ORDERS * (2 * reference_words + candidate_words)))
    image = _Image(
        trie=np.zeros(slots, IMAGE_NODE),
        taken=np.empty(slots, np.int32),
        postings=np.empty(ORDERS * reference_words, POSTING),
        lengths=np.empty(most_references, np.int64),
        squares=np.empty((most_references + 1, ORDERS)),
        products=np.zeros((most_references, ORDERS)),
        ngrams=np.empty((max(reference_words, candidate_words), ORDERS), OCCURRENCE),
    )
    count = len(images)
    matches = Matches(np.zeros(count), np.zeros((count, ORDERS), np.int64), *np.zeros((2, count), np.int64))
    _match(candidates, references, first, end, weights, 0.0 if sigma is None else 0.5 / sigma**2, image, matches)
    return matches


def _slots_for(entries: int) -> int:
    """A power of two that leaves a hash table at least half empty."""
    return 2 << int(entries).bit_length()


@compiled
def _find(table: np.ndarray, key: int) -> int:
    """The slot that holds the key, or the free one where it belongs."""
    mask = len(table) - 1
    slot = (key * 0x5851F42D4C957F2D >> 34) & mask
    while table[slot].key != key and table[slot].key != 0:
        slot = (slot + 1) & mask
    return slot


@compiled
def _fill(table: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> None:
    for node in range(len(keys)):
        entry = table[_find(table, keys[node])]
        entry.key, entry.weight, entry.node = keys[node], weights[node], node


@compiled
def _match(
    candidates: Texts,
    references: Texts,
    first: np.ndarray,
    end: np.ndarray,
    weights: Weights,
    decay: float,
    image: _Image,
    matches: Matches,
) -> None:
    size = 0
    for row in range(len(first)):
        is_full = 2 * (size + ORDERS * (candidates.starts[row + 1] - candidates.starts[row])) > len(image.trie)
        if row == 0 or first[row] != first[row - 1] or is_full:
            size = _load(image, size, references, first[row], end[row], weights)
        length, size = _read(image, size, candidates, row, row, len(image.squares) - 1, weights)
        _count_shared(image, length, matches.clipped, row)
        matches.lengths[row] = length
        matches.cider[row], matches.closest_lengths[row] = _cider(image, end[row] - first[row], length, decay)


@compiled
def _load(image: _Image, size: int, references: Texts, first: int, end: int, weights: Weights) -> int:
    """Empty the trie of its `size` nodes and read an image's references into it. Returns the new size."""
    for slot in image.taken[:size]:
        image.trie[slot].key = 0
    size = posted = 0
    for reference in range(end - first):
        length, size = _read(image, size, references, first + reference, -2 - reference, reference, weights)
        image.lengths[reference] = length
        for position in range(length):
            for order in range(min(ORDERS, position + 1)):
                ngram = image.ngrams[position, order]
                if ngram.earlier == 0:
                    node, posting = image.trie[ngram.node], image.postings[posted]
                    posting.reference, posting.count, posting.next = reference, node.count, node.posting
                    node.posting = posted
                    posted += 1
    return size


@inlined
def _read(
    image: _Image, size: int, texts: Texts, index: int, text: int, norm_row: int, weights: Weights
) -> tuple[int, int]:
    """Add `texts[index]` to the trie under the number `text`. Returns its length and the trie's new size."""
    trie, ngrams, squares = image.trie, image.ngrams, image.squares
    for order in range(ORDERS):
        squares[norm_row, order] = 0.0
    length = 0
    for position in range(texts.starts[index], texts.starts[index + 1]):
        token = texts.tokens[position]
        if token < 0:
            continue
        for order in range(min(ORDERS, length + 1)):
            parent = ngrams[length - 1, order - 1].node if order else ROOT
            key = parent << 32 | USED | token
            slot = _find(trie, key)
            node = trie[slot]
            if node.key == 0:
                node.key, node.weight, node.corpus_node, node.text, node.posting = key, weights.rare, NONE, NONE, NONE
                image.taken[size] = slot
                size += 1
                corpus_parent = trie[parent].corpus_node if order else ROOT
                if corpus_parent != NONE:
                    entry = weights.common[_find(weights.common, corpus_parent << 32 | USED | token)]
                    if entry.key != 0:
                        node.weight, node.corpus_node = entry.weight, entry.node
            earlier = node.count if node.text == text else 0
            node.text, node.count = text, earlier + 1
            ngrams[length, order].node, ngrams[length, order].earlier = slot, earlier
            squares[norm_row, order] += (2 * earlier + 1) * node.weight  # (k + 1)² - k²
        length += 1
    return length, size


@inlined
def _count_shared(image: _Image, length: int, clipped: np.ndarray, row: int) -> None:
    """Credit each n-gram of the text last read to the references that have not yet run out of it."""
    for position in range(length):
        for order in range(min(ORDERS, position + 1)):
            ngram = image.ngrams[position, order]
            node = image.trie[ngram.node]
            link, is_shared = node.posting, False
            while link != NONE:
                posting = image.postings[link]
                if ngram.earlier < posting.count:
                    image.products[posting.reference, order] += posting.count * node.weight
                    is_shared = True
                link = posting.next
            clipped[row, order] += is_shared


@inlined
def _cider(image: _Image, references: int, length: int, decay: float) -> tuple[float, int]:
    """The CIDEr-D of the text last counted, and the reference length that is closest to its own."""
    total, closest = 0.0, image.lengths[0]
    for reference in range(references):
        cosines = 0.0
        for order in range(ORDERS):
            if image.products[reference, order] > 0:
                norms = math.sqrt(image.squares[-1, order] * image.squares[reference, order])
                cosines += image.products[reference, order] / norms
                image.products[reference, order] = 0.0
        other = image.lengths[reference]
        gap = max(length, 1) - max(other, 1)  # the official code measures length in bigrams
        total += cosines * math.exp(-decay * gap * gap)
        if (abs(other - length), other) < (abs(closest - length), closest):
            closest = other
    return 10 * total / (ORDERS * references), closest
