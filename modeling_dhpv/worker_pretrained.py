"""A Worker that is the decoder of a pretrained image-text model, steered by topics and adapted by LoRA."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from .adapters import Adapters
from .base_decoder import BaseDecoder, load_base
from .configuration_dhpv import DHPVConfig
from .manager import Scene, masked_mean
from .token_layout import FULL_STOP, PAD, RESERVED, START, spread
from .token_tree import Node, TokenTree
from .worker import Briefs, Lexicon, OutputLayer, Prefixes, Worker

TOKENS_PER_WORD = 4
# Untrained, a dot ends the sentence 99 times in 100.
DOT_BIAS = 4.6
# Abandoned beams and rollouts stay in a tree, and slow its attention, until a photo has this many of their tokens.
ABANDONED_SLOTS = 512


class Notes:
    """A batch's image tokens, and what the decoder has read about them so far without gradients."""

    def __init__(self, features: Tensor) -> None:
        self.features = features
        self.tree: TokenTree | None = None


class PretrainedWorker(Worker):
    """Its ids are the base's plus `RESERVED`, and FULL_STOP is the base's dot where that ends a sentence."""

    attends = True
    words_per_chunk = 128
    starts_word: Tensor
    continues_word: Tensor
    unwritten: Tensor

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        self.config, self.state_size = config, 2 * config.embedding_size
        self.adapters = Adapters(config)
        self.topic_projection = nn.Parameter(torch.empty(config.embedding_size, config.hidden_size))
        self.dot_gate = nn.Parameter(torch.empty(config.embedding_size))
        for name in ("starts_word", "continues_word", "unwritten"):
            self.register_buffer(name, torch.zeros(config.vocab_size, dtype=torch.bool))

    @property
    def base(self) -> BaseDecoder:
        return load_base(self.config.worker_model, self.config.worker_revision, self.dot_gate.device)

    def lexicon(self) -> Lexicon:
        return Lexicon(self.starts_word, self.continues_word, self.unwritten, TOKENS_PER_WORD)

    def see(self, features: Tensor, mask: Tensor) -> Notes:
        if not mask.all():
            raise ValueError(f"region_mask cannot hide regions: {self.config.worker_model} reads all its image tokens")
        return Notes(features)

    def embed(self, words: Tensor) -> Tensor:
        """START is the prompt's last token, so that a sentence's topic reaches the choice of its first word."""
        ids = (words - RESERVED).clamp(min=0).masked_fill(words == FULL_STOP, self.config.dot_id)
        return self.base.embed(ids.masked_fill(words == START, self.config.prompt_ids[1][-1])).to(self.dot_gate.dtype)

    def states(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        with self._precision():
            tree = self._tree(scene.notes, briefs)
            return tree.states(self._follow(tree, briefs, words)).to(self.dot_gate.dtype)

    def output_layer(self) -> OutputLayer:
        base, dot = self.base, self.config.dot_id

        def logits(states: Tensor, prefixes: Prefixes) -> Tensor:
            last = states[:, : self.config.embedding_size]
            scores = base.scores(last)
            logits = scores.new_empty((len(last), self.config.vocab_size), dtype=torch.float32)
            logits[:, :RESERVED] = -torch.inf
            logits[:, RESERVED:] = scores[:, : self.config.vocab_size - RESERVED]
            # "3.5", "Mr." and a full stop share the base's dot, whose probability a gate divides between our two ids.
            ends = last.float() @ self.dot_gate.float() * len(self.dot_gate) ** -0.5 + DOT_BIAS
            logits[:, FULL_STOP] = scores[:, dot] + functional.logsigmoid(ends)
            logits[:, RESERVED + dot] = scores[:, dot] + functional.logsigmoid(-ends)
            return logits

        return logits

    def begin(self, scene: Scene, briefs: Briefs) -> "PretrainedDecoder":
        tree = self._tree(scene.notes, briefs)
        openings = self._follow(tree, briefs, torch.full_like(briefs.photos, FULL_STOP)[:, None])
        return PretrainedDecoder(self, tree, openings, self.shifts(briefs.topics))

    @torch.no_grad()
    def attention(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        tree, first = self._new_tree(scene.notes), len(self.config.prompt_ids[0])
        regions, layers = slice(first, first + scene.mask.shape[1]), len(self.adapters)
        looks: list[Tensor] = []
        tree.watch = lambda layer, weights: (
            looks.append(weights[..., regions].float().mean((1, 2))) if layer >= layers // 2 else None
        )
        rows: dict[Node, int] = {}
        nodes = self._follow(tree, briefs, words, rows)
        weights = torch.stack(looks).sum(0)[[rows[node] for node in nodes]]
        return functional.normalize(masked_mean(spread(weights, words != PAD), words != PAD), p=1)

    def shifts(self, topics: Tensor) -> Tensor:
        """What each topic adds to the embeddings of its sentence's tokens."""
        size = self.config.hidden_size
        return functional.linear(functional.layer_norm(topics, (size,)), self.topic_projection) * size**-0.5

    def _precision(self) -> torch.autocast | nullcontext[None]:
        narrow = self.base.dtype == torch.bfloat16 and torch.is_grad_enabled()
        return torch.autocast(self.dot_gate.device.type, torch.bfloat16) if narrow else nullcontext()

    def _new_tree(self, notes: Notes) -> TokenTree:
        base, (before, after), features = self.base, self.config.prompt_ids, notes.features.float()

        def embedded(ids: list[int]) -> Tensor:
            return base.embed(features.new_tensor(ids, dtype=torch.long)).float().expand(len(features), -1, -1)

        prompts = torch.cat([embedded(before), features, embedded(after[:-1])], dim=1)
        return TokenTree(base, self.adapters.projections(base), prompts)

    def _tree(self, notes: Notes, briefs: Briefs) -> TokenTree:
        if torch.is_grad_enabled():
            return self._new_tree(notes)
        if notes.tree is not None and max(notes.tree.counts) > ABANDONED_SLOTS:
            needed = torch.zeros_like(briefs.photos[:1]).repeat(len(notes.features))
            needed.index_add_(0, briefs.photos, (briefs.before != PAD).sum(1))
            if max(notes.tree.counts) - notes.tree.roots[0].position > ABANDONED_SLOTS + 2 * int(needed.max()):
                notes.tree = None
        notes.tree = notes.tree or self._new_tree(notes)
        return notes.tree

    def _follow(self, tree: TokenTree, briefs: Briefs, words: Tensor, new: dict[Node, int] | None = None) -> list[Node]:
        """The node that chooses each of `words[words != PAD]`. New ones are read, and numbered in `new`."""
        new, chosen = {} if new is None else new, []
        inputs: list[tuple[int, int, int]] = []
        rows = zip(briefs.photos.tolist(), briefs.before.tolist(), words.tolist(), strict=True)
        for row, (photo, before, sentence) in enumerate(rows):
            earlier = [token for token in before if token != PAD]
            line = [START, *earlier, *(token for token in sentence if token != PAD)][:-1]
            node, topic = tree.roots[photo], 0
            for place, token in enumerate(line):
                node, topic = tree.child(node, token), topic + (token == FULL_STOP)
                if len(tree.unread) > len(inputs):
                    new[node] = len(inputs)
                    inputs.append((token, row, topic))
                if place >= len(earlier):
                    chosen.append(node)
        if inputs:
            tokens, owners, topics = words.new_tensor(inputs).unbind(1)
            tree.read(self.embed(tokens) + self.shifts(briefs.outlines[owners, topics]))
        return chosen


class PretrainedDecoder:
    def __init__(self, worker: PretrainedWorker, tree: TokenTree, nodes: list[Node], shifts: Tensor) -> None:
        self.worker, self.tree, self.nodes, self.shifts = worker, tree, nodes, shifts
        self.output_layer = worker.output_layer()
        self.has_begun = False

    def step(self, words: Tensor, briefs: Tensor, prefixes: Prefixes) -> Tensor:
        tree = self.tree
        if self.has_begun:  # the nodes that it starts with already choose the first words
            new: list[int] = []
            for row, word in enumerate(words.tolist()):
                self.nodes[row] = tree.child(self.nodes[row], word)
                if len(tree.unread) > len(new):
                    new.append(row)
            if new:
                tree.read(self.worker.embed(words[new]) + self.shifts[briefs[new]])
        self.has_begun = True
        return self.output_layer(tree.states(self.nodes), prefixes)

    def select(self, rows: Tensor) -> None:
        self.nodes = [self.nodes[row] for row in rows.tolist()]
