"""The arithmetic that the policy's equations call for: their matrix products, with nothing spent on padding."""

import timing
from torch import Tensor, nn

from dhpv import DHPVModel
from dhpv.layers import SealedLinear
from dhpv.token_layout import FULL_STOP

REGIONS = 50


def _weights(*modules: nn.Module | None) -> int:
    layers = (
        layer
        for module in modules
        if module
        for layer in module.modules()
        if isinstance(layer, nn.Linear | SealedLinear)
    )
    return sum(layer.weight.numel() for layer in layers)


def word_flop(model: DHPVModel) -> int:
    worker = model.worker
    return 2 * _weights(worker.embedding_gates, worker.lstm, worker.region_query, worker.readout, worker.output)


def floor_seconds(model: DHPVModel, paragraphs: Tensor, training: bool = False) -> float:
    """For one pass over `paragraphs` (photos, length), each with a photo of its own."""
    manager = model.manager
    projection = 2 * _weights(manager.region_projection) * REGIONS * len(paragraphs)
    keys = 2 * _weights(manager.region_key) * REGIONS * len(paragraphs)
    sentence_flop = 2 * (
        _weights(manager, model.worker.topic_gates) - _weights(manager.region_projection, manager.region_key)
    )
    rest = (
        keys + sentence_flop * int((paragraphs == FULL_STOP).sum()) + word_flop(model) * int(paragraphs.count_nonzero())
    )
    # The backward pass doubles the work, except that the features need no gradient.
    return (2 * projection + 3 * rest if training else projection + rest) / timing.matrix_speed()
