"""The paper's Worker: an LSTM over whole words."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_dhpv import DHPVConfig
from .layers import Dropout, Linear
from .manager import ByPhoto, Scene, masked_mean
from .recurrence import LSTMState, Recurrence
from .token_layout import FULL_STOP, PAD, START, spread
from .worker import Briefs, Lexicon, OutputLayer, Prefixes, Worker


class WordEmbedding(nn.Embedding):
    """Embeddings of unit scale, with dropout, projected once for each distinct word."""

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__(config.vocab_size, config.embedding_size)
        self.dropout = Dropout(config.dropout)

    def project(self, words: Tensor, projection: nn.Linear) -> Tensor:
        distinct, places = words.unique(return_inverse=True)
        return projection(self.dropout(self(distinct) * self.embedding_dim**0.5)).index_select(0, places)


class LSTMWorker(Worker):
    words_per_chunk = 512

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        size, embedding_size = config.hidden_size, config.embedding_size
        self.heads, self.punctuation_ids = config.word_attention_heads, config.punctuation_ids
        self.attends, self.state_size = self.heads > 0, embedding_size
        self.embedding = WordEmbedding(config)
        self.topic_gates = Linear(size, 4 * size)
        self.embedding_gates = Linear(embedding_size, 4 * size, bias=False)
        self.lstm = Recurrence(size)
        self.region_query = Linear(size, size) if self.heads else None
        readout_size = 2 * size if self.heads else size
        self.readout = Linear(readout_size, embedding_size) if readout_size != embedding_size else nn.Identity()
        self.output = Linear(embedding_size, config.vocab_size)
        self.coverage = nn.Linear(embedding_size, 2) if config.coverage else None
        self.dropout = Dropout(config.dropout)

    def lexicon(self) -> Lexicon:
        ids = torch.arange(self.embedding.num_embeddings, device=self.embedding.weight.device)
        starts_word = torch.isin(ids, ids.new_tensor([PAD, FULL_STOP, *self.punctuation_ids]), invert=True)
        none = torch.zeros_like(starts_word)
        return Lexicon(starts_word, none, none, 1)

    def see(self, features: Tensor, mask: Tensor) -> "WordTables":
        return WordTables(self)

    def embed(self, words: Tensor) -> Tensor:
        return self.embedding(words)

    def word_gates(self, words: Tensor) -> Tensor:
        """The words' share of Eq. 5's gates."""
        return self.embedding.project(words, self.embedding_gates)

    def look(self, hidden: Tensor, scene: Scene, by_photo: ByPhoto, contents: Tensor) -> Tensor:
        """Each head's mix of its part of `contents` (photos, regions, size), by its attention to the regions."""
        assert self.region_query is not None

        def by_head(vectors: Tensor) -> Tensor:
            return vectors.unflatten(2, (self.heads, -1)).transpose(1, 2)

        def attend(queries: Tensor) -> Tensor:
            inputs = by_head(queries), by_head(scene.vectors), by_head(contents), scene.mask[:, None, None]
            return functional.scaled_dot_product_attention(*inputs).transpose(1, 2).flatten(2)

        return by_photo(attend, self.region_query(hidden))

    def read(self, hidden: Tensor, scene: Scene, by_photo: ByPhoto) -> Tensor:
        """From LSTM states (rows, hidden_size) to the vectors that the output layer scores."""
        if self.heads:
            hidden = torch.cat([hidden, self.look(hidden, scene, by_photo, scene.vectors)], dim=1)
        return self.readout(self.dropout(hidden))

    def hidden_states(self, briefs: Briefs, words: Tensor) -> Tensor:
        """The LSTM's state before each of `words[words != PAD]`."""
        mask = words != PAD
        topic_gates = self.topic_gates(self.dropout(briefs.topics)).index_select(0, mask.nonzero()[:, 0])
        return self.lstm(topic_gates.add_(self.word_gates(functional.pad(words, (1, -1), value=START)[mask])), mask)

    def attention(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        mask, (photos, count) = words != PAD, scene.mask.shape
        one_hot = torch.eye(count).to(scene.vectors).repeat(1, self.heads).expand(photos, -1, -1)
        by_photo = ByPhoto(scene, briefs.photos[mask.nonzero()[:, 0]])
        weights = self.look(self.hidden_states(briefs, words), scene, by_photo, one_hot)
        return masked_mean(spread(weights.unflatten(1, (self.heads, count)).mean(1), mask), mask)

    def states(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        by_photo = ByPhoto(scene, briefs.photos[(words != PAD).nonzero()[:, 0]])
        return self.read(self.hidden_states(briefs, words), scene, by_photo)

    def output_layer(self) -> OutputLayer:
        # What an earlier use in the paragraph, and one in the sentence, adds to a word's logit: (vocabulary, 2)
        coverage = None if self.coverage is None else self.coverage(self.embedding.weight).float()

        def logits(states: Tensor, prefixes: Prefixes) -> Tensor:
            logits = self.output(states).float()
            if coverage is not None:
                history = prefixes.history
                uses = coverage.index_select(0, history.flatten()).view(*history.shape, 2)
                shifts = uses[..., 0] * (history != PAD) + uses[..., 1] * prefixes.in_sentence
                logits.scatter_add_(1, history, shifts)
            return logits

        return logits

    def begin(self, scene: Scene, briefs: Briefs) -> "LSTMDecoder":
        return LSTMDecoder(self, scene, briefs)


class WordTables:
    """What the Worker derives from a word alone, computed only for the words that come up, and once for each."""

    def __init__(self, worker: LSTMWorker) -> None:
        self.worker = worker
        self._gates = worker.embedding.weight.new_empty(worker.embedding.num_embeddings, 4 * worker.lstm.size)
        self._known: set[int] = set()

    @cached_property
    def output_layer(self) -> OutputLayer:
        return self.worker.output_layer()

    def gates(self, words: Tensor) -> Tensor:
        if new := set(words.tolist()) - self._known:
            self._known |= new
            new_words = words.new_tensor(sorted(new))
            self._gates.index_copy_(0, new_words, self.worker.word_gates(new_words).to(self._gates.dtype))
        return self._gates.index_select(0, words)


class LSTMDecoder:
    def __init__(self, worker: LSTMWorker, scene: Scene, briefs: Briefs) -> None:
        self.worker, self.scene, self.photos = worker, scene, briefs.photos
        self.tables: WordTables = scene.notes
        self.topic_gates = worker.topic_gates(briefs.topics)
        self.state: LSTMState | None = None
        self.of_rows: tuple[Tensor, ByPhoto] | None = None  # the same from word to word, until the rows change

    def step(self, words: Tensor, briefs: Tensor, prefixes: Prefixes) -> Tensor:
        if self.of_rows is None:
            self.of_rows = self.topic_gates.index_select(0, briefs), ByPhoto(self.scene, self.photos[briefs])
        topic_gates, by_photo = self.of_rows
        self.state = self.worker.lstm.step(self.tables.gates(words).add_(topic_gates), self.state)
        return self.tables.output_layer(self.worker.read(self.state.hidden, self.scene, by_photo), prefixes)

    def select(self, rows: Tensor) -> None:
        assert self.state is not None
        self.state, self.of_rows = self.state.select(rows), None
