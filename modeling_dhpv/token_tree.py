"""A causal decoder's keys and values, kept as one tree of tokens for each photo.

Texts that start alike share their nodes. So the photo and the earlier sentences are computed and stored once for all
beams, rewrites and rollouts, and teacher forcing spends nothing on padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .base_decoder import BaseDecoder, Projections

# Attention runs over whole buffers, empty slots included: a product with a slice of one takes several times as long.
SLOTS_PER_BLOCK = 32
# The activations of about this many tokens stay in a processor's cache.
PROMPT_TOKENS = 300


@dataclass(eq=False, slots=True)
class Node:
    """A token that has been read."""

    photo: int
    slot: int = -1  # among its photo's keys
    position: int = -1
    visible: int = 0  # a bit for its own slot and for each of its ancestors'
    children: dict[int, "Node"] = field(default_factory=dict)


class TokenTree:
    """Starts with each photo's `prompts` (photos, length, size), which end at the nodes in `roots`."""

    def __init__(self, base: BaseDecoder, projections: Projections, prompts: Tensor) -> None:
        self.base, self.projections, self.device = base, projections, prompts.device
        self.counts = [0] * len(prompts)
        self.stored: dict[object, Tensor] = {}
        self.watch: Callable[[int, Tensor], None] | None = None  # gets each layer's attention, (nodes, ..., slots)
        self.unread: list[Node] = []
        self.roots = [Node(photo) for photo in range(len(prompts))]
        in_parts = prompts.is_cpu and not torch.is_grad_enabled()
        at_once = math.ceil(PROMPT_TOKENS / prompts.shape[1]) if in_parts else len(prompts)
        for first in range(0, len(prompts), at_once):
            part = prompts[first : first + at_once]
            for photo in range(first, first + len(part)):
                for _ in range(prompts.shape[1]):
                    self.roots[photo] = self.child(self.roots[photo], -1)
            self.read(part.flatten(0, 1))

    def child(self, parent: Node, token: int) -> Node:
        """The node of `token` after `parent`. A new one joins `unread`."""
        if token not in parent.children:
            slot = self.counts[parent.photo]
            self.counts[parent.photo] += 1
            parent.children[token] = Node(parent.photo, slot, parent.position + 1, parent.visible | 1 << slot)
            self.unread.append(parent.children[token])
        return parent.children[token]

    def states(self, nodes: Sequence[Node]) -> Tensor:
        """The decoder's states after each of `nodes`."""
        photos, slots = torch.tensor([(node.photo, node.slot) for node in nodes], device=self.device).unbind(1)
        return self.stored["states"][photos, 0, slots]

    def read(self, embeddings: Tensor) -> None:
        """Run the decoder once on all `unread` nodes, whose inputs are `embeddings` (nodes, size)."""
        nodes, self.unread = self.unread, []
        width = SLOTS_PER_BLOCK * math.ceil(max(self.counts) / SLOTS_PER_BLOCK)
        first_slots = {node.photo: node.slot for node in reversed(nodes)}
        # Copying the keys of the photos that take part pays once about half have nothing to read.
        taking_part = sorted(first_slots) if 2 * len(first_slots) <= len(self.counts) else range(len(self.counts))
        count, depth = len(taking_part), 1 + max(node.slot - first_slots[node.photo] for node in nodes)
        offsets = {photo: place * depth - first_slots.get(photo, 0) for place, photo in enumerate(taking_part)}
        order = [offsets[node.photo] + node.slot for node in nodes]  # in a table of (photos, depth)
        is_table = order == list(range(count * depth))
        places = [(node.photo, node.slot, node.position, cell) for node, cell in zip(nodes, order, strict=True)]
        photos, slots, positions, cells = torch.tensor(places, device=self.device).unbind(1)
        some = None if count == len(self.counts) else photos.new_tensor(taking_part)
        mask = self._mask(nodes, order, count, depth, width)

        def stored(name: object, rows: Tensor) -> Tensor:
            every = self._store(name, rows, photos, slots, width)
            return every if some is None else every.index_select(0, some)

        def stacked(rows: Tensor) -> Tensor:
            """From (nodes, key heads, query heads of each, size) to (photos, key heads, depth x those, size)."""
            if not is_table:
                rows = rows.new_zeros(count * depth, *rows.shape[1:]).index_copy_(0, cells, rows)
            return rows.unflatten(0, (count, depth)).transpose(1, 2).flatten(2, 3)

        def unstacked(stack: Tensor) -> Tensor:
            rows = stack.unflatten(2, (depth, -1)).transpose(1, 2).flatten(0, 1)
            return rows if is_table else rows.index_select(0, cells)

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            keys, values = stored(("keys", layer), keys), stored(("values", layer), values)
            # The query heads that share a key head go as further rows, so that no key is repeated.
            queries = stacked(queries.unflatten(1, (keys.shape[1], -1)) * keys.shape[3] ** -0.5)
            # On a CPU in bfloat16, these plain products take half the time of torch's fused attention.
            weights = (queries @ keys.mT).add_(mask).softmax(3).to(values.dtype)
            if self.watch:
                self.watch(layer, unstacked(weights))
            return unstacked(weights @ values).flatten(1)

        with torch.inference_mode(not torch.is_grad_enabled()):
            states = self.base.run(embeddings, positions, self.projections, attend)
            self._store("states", states[:, None], photos, slots, width)

    def _mask(self, nodes: list[Node], cells: list[int], count: int, depth: int, width: int) -> Tensor:
        """Additive, (photos, 1, depth x query heads a key head, width). A row of padding sees the first slot."""
        bits = np.ones((count * depth, width // 8), np.uint8)
        packed = b"".join(node.visible.to_bytes(width // 8, "little") for node in nodes)
        bits[cells] = np.frombuffer(packed, np.uint8).reshape(len(nodes), -1)
        hidden = torch.from_numpy(np.unpackbits(~bits, axis=1, bitorder="little")).to(self.device).bool()
        mask = torch.zeros_like(hidden, dtype=self.base.dtype).masked_fill_(hidden, -torch.inf)
        return mask.repeat_interleave(self.base.heads_per_key, dim=0).view(count, 1, -1, width)

    def _store(self, name: object, rows: Tensor, photos: Tensor, slots: Tensor, width: int) -> Tensor:
        """Put `rows` (nodes, heads, size) in their slots, and return all slots: (photos, heads, width, size)."""
        if name not in self.stored:
            self.stored[name] = rows.new_zeros(len(self.counts), rows.shape[1], 0, rows.shape[2])
        lacking = width - self.stored[name].shape[2]
        # With gradients, every pass needs a tensor of its own, since the earlier ones are saved for backward.
        if lacking > 0 or torch.is_grad_enabled():
            self.stored[name] = functional.pad(self.stored[name], (0, 0, 0, lacking))
        self.stored[name][photos, :, slots] = rows
        return self.stored[name]
