"""The Manager: looks at the regions and sets each sentence's topic (Eq. 1-4)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .configuration_dhpv import DHPVConfig
from .layers import Dropout, Linear
from .recurrence import LSTMState, Recurrence
from .token_layout import rank_in_group

SENTENCES_PER_CHUNK = 16  # their matches with the regions stay in the processor's cache


class Scene(NamedTuple):
    """A batch of photos as the policy sees them."""

    vectors: Tensor  # v_n: (photos, regions, hidden_size)
    mask: Tensor  # (photos, regions)
    mean: Tensor  # v̄: (photos, hidden_size)
    keys: Tensor  # W_va v_n: (photos, regions, attention_size)
    mean_features: Tensor  # standardised, for the value networks: (photos, region_size)
    notes: Any  # the Worker's own


class ByPhoto:
    """Stacks rows as (photos, most rows of a photo, size), which spares each row a copy of its photo's regions.

    `photos` (rows,) must be sorted.
    """

    def __init__(self, scene: Scene, photos: Tensor) -> None:
        self.count = len(scene.mask)
        if self.count > 1:
            ranks = rank_in_group(photos)
            self.depth = int(ranks.max()) + 1
            self.places = photos * self.depth + ranks

    def __call__(self, attend: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """`attend` of the stacked `rows`, unstacked."""
        if self.count == 1:
            return attend(rows[None])[0]
        stacked = rows.new_zeros(self.count * self.depth, rows.shape[1]).index_copy(0, self.places, rows)
        return attend(stacked.view(self.count, self.depth, -1)).flatten(0, 1).index_select(0, self.places)


class Plan(NamedTuple):
    """What the Manager decides for each sentence."""

    topics: Tensor  # T_i: (sentences, hidden_size)
    stop_logits: Tensor  # logit of μ_i: (sentences,)
    attention: Tensor  # softmax(a_i): (sentences, regions)
    hidden: Tensor  # hM_i: (sentences, hidden_size)


class ManagerState(NamedTuple):
    attention: LSTMState
    manager: LSTMState

    def select(self, rows: Tensor) -> "ManagerState":
        return ManagerState(self.attention.select(rows), self.manager.select(rows))

    def where(self, keep: Tensor, other: "ManagerState") -> "ManagerState":
        return ManagerState(self.attention.where(keep, other.attention), self.manager.where(keep, other.manager))


def masked_mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """The mean of `vectors` (rows, items, size) over the items that `mask` (rows, items) keeps; zero for none."""
    weights = mask / mask.sum(1, keepdim=True).clamp(min=1)
    return (weights[:, None].to(vectors.dtype) @ vectors)[:, 0]


class Manager(nn.Module):
    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        size = self.topic_size = config.hidden_size
        self.sets_topics = config.topics
        self.region_projection = Linear(config.region_size, size)
        self.attention_gates = Linear(config.embedding_size + size, 4 * size)
        self.attention_lstm = Recurrence(size)
        self.region_key = Linear(size, config.attention_size)
        self.region_query = Linear(size, config.attention_size, bias=False)
        self.region_score = nn.Linear(config.attention_size, 1, bias=False)
        self.manager_gates = Linear(2 * size, 4 * size)
        self.manager_lstm = Recurrence(size)
        self.topic = nn.Sequential(Linear(size, size), nn.ReLU(), Linear(size, size))
        self.stop = nn.Linear(size, 1)
        self.dropout = Dropout(config.dropout)

    def see(self, features: Tensor, mask: Tensor, notes: Any) -> Scene:
        vectors = self.region_projection(features)
        mean, mean_features = masked_mean(vectors, mask), masked_mean(features, mask)
        return Scene(vectors, mask, mean, self.region_key(vectors), mean_features, notes)

    def forward(self, scene: Scene, photos: Tensor, previous: Tensor, mask: Tensor) -> Plan:
        """Plan all sentences of known paragraphs at once.

        Args:
            photos: (sentences,), the photo of each sentence.
            previous: (sentences, embedding_size), the encoding of the sentence before each.
            mask: (paragraphs, most sentences), which says how the sentences form paragraphs.
        """
        return self._plan(scene, photos, previous, lambda lstm, gates: lstm(gates, mask))

    def initial_state(self, rows: int) -> ManagerState:
        return ManagerState(self.attention_lstm.initial_state(rows), self.manager_lstm.initial_state(rows))

    def step(self, scene: Scene, photos: Tensor, previous: Tensor, state: ManagerState) -> tuple[Plan, ManagerState]:
        """Plan the next sentence of paragraphs that are being written."""
        states = {self.attention_lstm: state.attention, self.manager_lstm: state.manager}

        def advance(lstm: Recurrence, gates: Tensor) -> Tensor:
            states[lstm] = lstm.step(gates, states[lstm])
            return states[lstm].hidden

        return self._plan(scene, photos, previous, advance), ManagerState(*states.values())

    def _plan(
        self, scene: Scene, photos: Tensor, previous: Tensor, advance: Callable[[Recurrence, Tensor], Tensor]
    ) -> Plan:
        """Eq. 1-4."""
        seen = self.dropout(torch.cat([previous, scene.mean.index_select(0, photos)], dim=1))
        focus = advance(self.attention_lstm, self.attention_gates(seen))

        scores = self._match(scene, photos, self.region_query(focus))
        attention = scores.masked_fill(~scene.mask[photos], -torch.inf).softmax(1)
        attended = ByPhoto(scene, photos)(lambda weights: weights @ scene.vectors, attention)

        hidden = advance(self.manager_lstm, self.manager_gates(self.dropout(torch.cat([attended, focus], dim=1))))
        topics = self.topic(hidden) if self.sets_topics else torch.zeros_like(hidden)
        return Plan(topics, self.stop(hidden)[:, 0], attention, hidden)

    def _match(self, scene: Scene, photos: Tensor, queries: Tensor) -> Tensor:
        """a_i (sentences, regions), but for a constant that the softmax drops.

        tanh(x) is 2 sigmoid(2x) - 1, for which some processors need a tenth of the time.
        """
        keys, size = 2 * scene.keys, SENTENCES_PER_CHUNK if queries.is_cpu else len(queries)
        chunks = zip(photos.split(size), (2 * queries[:, None]).split(size), strict=True)
        scores = [self.region_score(keys.index_select(0, own).add_(query).sigmoid_()) for own, query in chunks]
        return 2 * torch.cat(scores)[..., 0]
