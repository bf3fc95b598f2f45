"""References that are prepared once, and then score any number of candidates given as token ids."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from . import ngrams, subsequences
from .inputs import reference_lists
from .ngrams import ORDERS, Texts
from .tokenization import split_pieces, tokenize_piece

SIGMA = 6.0  # the official width, in words, of CIDEr-D's length factor

_NO_WEIGHTS = ngrams.Weights(np.zeros(1, ngrams.CORPUS_NGRAM), 0.0)


class References:
    """Each image's reference texts, with CIDEr-D's document frequencies from `corpus` (by default, from themselves).

    The metrics take `candidates`, an (n, L) array of ids from `token_ids` in which negative entries are skipped
    wherever they stand, or what `encode` makes of raw texts; and `images`, (n,), the index of the image that each is
    scored against. They are fastest when the candidates of one image lie together.
    """

    def __init__(self, references: Sequence[Sequence[str]], corpus: Sequence[Sequence[str]] | None = None) -> None:
        self._ids: dict[str, int] = {}
        self._texts, self._image_starts = self._encode_images(reference_lists(references, "references"))
        self._vocabulary_size = len(self._ids)
        self._corpus = self._texts, self._image_starts
        if corpus is not None:
            self._corpus = self._encode_images(reference_lists(corpus, "corpus"))

    def __len__(self) -> int:
        return len(self._image_starts) - 1

    def token_ids(self, tokens: Iterable[str]) -> list[int]:
        """The ids of tokens from `tokenize`. A word not seen before gets a new id, and keeps it."""
        return [self._ids.setdefault(token, len(self._ids)) for token in tokens]

    def encode(self, texts: Iterable[str]) -> Texts:
        """Raw texts as candidates, unpadded."""
        packed = _PackedIds(self).__getitem__
        encoded = [b"".join(map(packed, split_pieces(text))) for text in texts]
        starts = np.cumsum([0, *map(len, encoded)], dtype=np.int64) // np.dtype(np.int32).itemsize
        return Texts(np.frombuffer(bytearray().join(encoded), np.int32), starts)

    def cider(self, candidates: np.ndarray | Texts, images: np.ndarray, sigma: float | None = SIGMA) -> np.ndarray:
        """CIDEr-D, (n,). `sigma` is the width in words of its length factor, and None turns that factor off."""
        if sigma is not None and not sigma > 0:
            raise ValueError(f"sigma must be above 0, or None for no length factor, not {sigma}")
        candidates, images = self._checked(candidates, images)
        return ngrams.match(candidates, images, self._texts, self._image_starts, self._weights, sigma).cider

    def bleu(self, candidates: np.ndarray | Texts, images: np.ndarray) -> np.ndarray:
        """BLEU-1 to 4 of each candidate on its own, (n, 4)."""
        return bleu_from_counts(self.bleu_counts(candidates, images))

    def bleu_counts(self, candidates: np.ndarray | Texts, images: np.ndarray) -> np.ndarray:
        """Matched n-grams (4), all n-grams (4) and the reference's length, (n, 9). Their sum gives corpus BLEU."""
        candidates, images = self._checked(candidates, images)
        matches = ngrams.match(candidates, images, self._texts, self._image_starts, _NO_WEIGHTS, None)
        written = np.maximum(matches.lengths[:, None] - np.arange(ORDERS), 0)
        return np.column_stack([matches.clipped, written, matches.closest_lengths])

    def rouge_l(self, candidates: np.ndarray | Texts, images: np.ndarray) -> np.ndarray:
        """ROUGE-L, (n,)."""
        candidates, images = self._checked(candidates, images)
        return subsequences.rouge_l(candidates, images, self._texts, self._image_starts, self._vocabulary_size)

    @cached_property
    def _weights(self) -> ngrams.Weights:
        texts, image_starts = self._corpus
        documents = (texts.tokens[start:end] for start, end in pairwise(texts.starts[image_starts]))
        first = next(documents)
        if all(np.array_equal(first, document) for document in documents):
            raise ValueError(
                "CIDEr-D needs a corpus: it weighs words by their rarity among many images, so one image alone always "
                "scores 0. Give it the references of a whole split (corpus= in Python, --corpus in dhpv score)"
            )
        return ngrams.weigh(texts, image_starts)

    def _encode_images(self, images: list[list[str]]) -> tuple[Texts, np.ndarray]:
        return self.encode(chain.from_iterable(images)), np.cumsum([0, *map(len, images)], dtype=np.int64)

    def _checked(self, candidates: np.ndarray | Texts, images: np.ndarray) -> tuple[Texts, np.ndarray]:
        """The compiled loops check no bounds, so nothing reaches them but through here."""
        if not isinstance(candidates, Texts):
            padded = np.asarray(candidates)
            if padded.ndim != 2 or padded.dtype.kind not in "iu":
                raise ValueError(f"candidates must be an (n, L) array of token ids, not {padded.dtype} {padded.shape}")
            candidates = Texts(
                padded.astype(np.int32, copy=False).ravel(), np.arange(len(padded) + 1) * padded.shape[1]
            )
        images, rows = np.asarray(images), len(candidates.starts) - 1
        if images.shape != (rows,) or images.dtype.kind not in "iu":
            raise ValueError(f"{rows} candidates need {rows} image indices, not {images.dtype} {images.shape}")
        if rows and not 0 <= images.min() <= images.max() < len(self):
            raise ValueError(f"image indices run from 0 to {len(self) - 1}, not {images.min()} to {images.max()}")
        return candidates, np.ascontiguousarray(images, np.int64)


class _PackedIds(dict[str, bytes]):
    """The ids of each piece of text as bytes, which join into an array with no Python step for each word."""

    def __init__(self, references: References) -> None:
        self._references = references

    def __missing__(self, piece: str) -> bytes:
        self[piece] = packed = array("i", self._references.token_ids(tokenize_piece(piece))).tobytes()
        return packed


def bleu_from_counts(counts: np.ndarray) -> np.ndarray:
    """BLEU-1 to 4 from `bleu_counts` or sums of them: (..., 9) to (..., 4). The small terms are the official ones."""
    matched, written, reference_length = counts[..., :ORDERS], counts[..., ORDERS:-1], counts[..., -1:]
    precisions = np.cumprod((matched + 1e-15) / (written + 1e-9), axis=-1) ** (1 / np.arange(1, ORDERS + 1))
    return precisions * np.exp(np.minimum(0, 1 - (reference_length + 1e-9) / (written[..., :1] + 1e-15)))
