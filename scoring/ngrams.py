"""The n-gram core: one pass over token ids gives what both CIDEr-D and BLEU need.

An n-gram is known by its key, a 64-bit hash of its tokens: that any two of a million share one has odds of 3e-8.
One hash table holds the weights of the corpus's common n-grams. Another, small enough for the processor's cache, holds
the n-grams of one image's references and of its candidates so far, which mostly repeat each other.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiling import compiled, inlined, prefetch

ORDERS = 4
EMPTY_KEY = np.uint64(0x243F6A8885A308D3)  # of the n-gram with no tokens; a key of 0 marks a free slot
NO_KEYS = (EMPTY_KEY,) * ORDERS
NONE = -1
WORKING_SLOTS = 1 << 14

CORPUS_NGRAM = np.dtype([("key", "u8"), ("weight", "f8")], align=True)
# `count` is of its occurrences in the text last read; `posting` opens the list of its references.
IMAGE_NGRAM = np.dtype([("key", "u8"), ("weight", "f8"), ("count", "i4"), ("posting", "i4")], align=True)
POSTING = np.dtype([("reference", "u4"), ("count", "i4"), ("next", "i4")], align=True)
OCCURRENCE = np.dtype([("slot", "u4"), ("earlier", "i4")], align=True)


class Texts(NamedTuple):
    """Text i is `tokens[starts[i]:starts[i + 1]]`, less its negative entries."""

    tokens: np.ndarray  # int32
    starts: np.ndarray  # (texts + 1,) int64


class Weights(NamedTuple):
    """Squared inverse document frequencies. `rare` is that of every n-gram found in one document or in none."""

    common: np.ndarray  # a hash table of CORPUS_NGRAM
    rare: float


class Matches(NamedTuple):
    cider: np.ndarray  # (n,)
    clipped: np.ndarray  # (n, 4) n-grams found in a reference, each at most as often as one reference has it
    lengths: np.ndarray  # (n,)
    closest_lengths: np.ndarray  # (n,) of the reference nearest in length, the shorter of two


class _Image(NamedTuple):
    """Working memory for one image at a time."""

    table: np.ndarray  # a hash table of IMAGE_NGRAM
    taken: np.ndarray  # its used slots, so that emptying it costs no more than filling it did
    postings: np.ndarray  # linked lists of the references that hold an n-gram
    occurrences: np.ndarray  # (words, 4) the n-grams of the text last read, each at its last word
    lengths: np.ndarray  # of each reference
    squares: np.ndarray  # (references + 1, 4) squared norms of the tf-idf vectors; the last row is the candidate's
    products: np.ndarray  # (references, 4) clipped dot products with the candidate's


def weigh(corpus: Texts, document_starts: np.ndarray) -> Weights:
    """Count the documents that hold each n-gram. Document d is texts `document_starts[d]:document_starts[d + 1]`."""
    documents = len(document_starts) - 1
    keys = np.sort(_keys_by_document(corpus, document_starts))
    keys, repeats = np.unique(keys[1:][keys[1:] == keys[:-1]], return_counts=True)
    table = np.zeros(_slots_for(len(keys)), CORPUS_NGRAM)
    _fill(table, keys, np.log(documents / (repeats + 1)) ** 2)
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
    # Room for the references twice over, so that reading them again when the table is full costs a bounded share.
    slots = max(WORKING_SLOTS, _slots_for(ORDERS * (2 * reference_words + candidate_words)))
    image = _Image(
        table=np.zeros(slots, IMAGE_NGRAM),
        taken=np.empty(slots, np.uint32),
        postings=np.empty(ORDERS * reference_words, POSTING),
        occurrences=np.empty((max(reference_words, candidate_words), ORDERS), OCCURRENCE),
        lengths=np.empty(most_references, np.int64),
        squares=np.empty((most_references + 1, ORDERS)),
        products=np.zeros((most_references, ORDERS)),
    )
    count = len(images)
    matches = Matches(np.zeros(count), np.zeros((count, ORDERS), np.int64), *np.zeros((2, count), np.int64))
    _match(candidates, references, first, end, weights, 0.0 if sigma is None else 0.5 / sigma**2, image, matches)
    return matches


def _slots_for(entries: int) -> int:
    """A power of two that leaves a hash table at least three quarters empty, so that few keys collide."""
    return 4 << int(entries).bit_length()


@compiled
def _extended(key: np.uint64, token: int) -> np.uint64:
    """The key of an n-gram with one more token."""
    mixed = (key + np.uint64(token)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


@compiled
def _advanced(keys: tuple, token: int) -> tuple:
    """The keys of the 1- to 4-grams that end at a token, from those that end just before it."""
    return _extended(EMPTY_KEY, token), _extended(keys[0], token), _extended(keys[1], token), _extended(keys[2], token)


@inlined
def _home(table: np.ndarray, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(table) - 1)


@compiled
def _find(table: np.ndarray, key: np.uint64) -> np.uint64:
    """The slot that holds the key, or the free one where it belongs."""
    slot = _home(table, key)
    while table[slot].key != key and table[slot].key:
        slot = _home(table, slot + np.uint64(1))
    return slot


@compiled
def _keys_by_document(corpus: Texts, document_starts: np.ndarray) -> np.ndarray:
    """The keys of each document's distinct n-grams, end to end."""
    found, size = np.empty(ORDERS * len(corpus.tokens), np.uint64), 0
    for document in range(len(document_starts) - 1):
        seen = {EMPTY_KEY}
        for text in range(document_starts[document], document_starts[document + 1]):
            keys = NO_KEYS
            for position, token in enumerate(corpus.tokens[corpus.starts[text] : corpus.starts[text + 1]]):
                keys = _advanced(keys, token)
                for order in range(min(ORDERS, position + 1)):
                    if keys[order] not in seen:
                        seen.add(keys[order])
                        found[size] = keys[order]
                        size += 1
    return found[:size]


@compiled
def _fill(table: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> None:
    for index, key in enumerate(keys):
        entry = table[_find(table, key)]
        entry.key, entry.weight = key, weights[index]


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
    size = length = 0
    for row in range(len(first)):
        is_full = 2 * (size + ORDERS * (candidates.starts[row + 1] - candidates.starts[row])) > len(image.table)
        if row == 0 or first[row] != first[row - 1] or is_full:
            size, length = _load(image, size, references, first[row], end[row], weights)
        size, length = _read(image, size, length, candidates, row, weights)
        _count_shared(image, length, matches.clipped, row)
        matches.lengths[row] = length
        matches.cider[row], matches.closest_lengths[row] = _cider(image, end[row] - first[row], length, decay)


@compiled
def _load(image: _Image, size: int, references: Texts, first: int, end: int, weights: Weights) -> tuple[int, int]:
    """Empty the table of its `size` n-grams and read an image's references into it. Returns what `_read` does."""
    for slot in image.taken[:size]:
        image.table[slot].key = 0
    size = length = posted = 0
    for reference in range(end - first):
        size, length = _read(image, size, length, references, first + reference, weights)
        image.lengths[reference] = length
        for order in range(ORDERS):
            square = 0.0
            for position in range(order, length):
                if image.occurrences[position, order].earlier == 0:
                    ngram, posting = image.table[image.occurrences[position, order].slot], image.postings[posted]
                    posting.reference, posting.count, posting.next = reference, ngram.count, ngram.posting
                    ngram.posting = posted
                    posted += 1
                    square += ngram.count**2 * ngram.weight
            image.squares[reference, order] = square
    return size, length


@inlined
def _read(image: _Image, size: int, previous: int, texts: Texts, index: int, weights: Weights) -> tuple[int, int]:
    """Put `texts[index]` in the place of the text last read, of `previous` words. Returns the new size and length.

    The words that both begin with stay as they are: half of a rollout, as a rule.
    """
    position, end = texts.starts[index], texts.starts[index + 1]
    keys, length, old_size = NO_KEYS, 0, size
    while position < end and length < previous:
        if texts.tokens[position] >= 0:
            advanced = _advanced(keys, texts.tokens[position])
            if advanced[0] != image.table[image.occurrences[length, 0].slot].key:
                break
            keys, length = advanced, length + 1
        position += 1
    for order in range(ORDERS):
        for word in range(max(order, length), previous):
            image.table[image.occurrences[word, order].slot].count -= 1

    for rest in range(position, end):
        if texts.tokens[rest] < 0:
            continue
        keys = _advanced(keys, texts.tokens[rest])
        for order in range(ORDERS):
            if order > length:
                break
            slot = _find(image.table, keys[order])
            ngram, occurrence = image.table[slot], image.occurrences[length, order]
            if not ngram.key:
                ngram.key, ngram.count, ngram.posting = keys[order], 0, NONE
                image.taken[size] = slot
                size += 1
                prefetch(weights.common, _home(weights.common, keys[order]))
            occurrence.slot, occurrence.earlier = slot, ngram.count
            ngram.count += 1
        length += 1

    # The corpus's table is too large for the cache. Asking for all new weights first lets the waits overlap.
    for new in range(old_size, size):
        ngram = image.table[image.taken[new]]
        entry = weights.common[_find(weights.common, ngram.key)]
        ngram.weight = entry.weight if entry.key else weights.rare
    return size, length


@inlined
def _count_shared(image: _Image, length: int, clipped: np.ndarray, row: int) -> None:
    """Credit each n-gram of the text last read to the references that have not yet run out of it."""
    for order in range(ORDERS):
        square, shared = 0.0, 0
        for position in range(order, length):
            occurrence = image.occurrences[position, order]
            ngram = image.table[occurrence.slot]
            square += (2 * occurrence.earlier + 1) * ngram.weight  # (k + 1)² - k²
            link, is_shared = ngram.posting, False
            while link != NONE:
                posting = image.postings[link]
                if occurrence.earlier < posting.count:
                    image.products[posting.reference, order] += posting.count * ngram.weight
                    is_shared = True
                link = posting.next
            shared += is_shared
        image.squares[-1, order], clipped[row, order] = square, shared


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
