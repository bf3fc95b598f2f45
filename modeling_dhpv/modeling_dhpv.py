"""The Densely Supervised Hierarchical Policy-Value network (Wu et al., IJCAI 2019)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GenerationConfig, PreTrainedModel, initialization
from transformers.utils import ModelOutput

from .adapters import Adapter
from .configuration_dhpv import DHPVConfig
from .generation_dhpv import DHPVGenerationMixin
from .layers import Dropout, SealedLinear, sealed
from .manager import Manager, Plan, Scene
from .model_inputs import IGNORED_LABEL, Inputs
from .token_layout import PAD, START, sentence_mask, spread, text_before, to_grid
from .value_networks import Reading, Retrieval, ValueNetwork
from .worker import Briefs, Prefixes, Worker
from .worker_lstm import LSTMWorker
from .worker_pretrained import PretrainedWorker

if TYPE_CHECKING:  # transformers saves, with the weights, every file that an import line here names
    from .pipeline_dhpv import DHPVPipeline  # noqa: F401


@dataclass
class DHPVOutput(ModelOutput):
    """How likely the model finds given paragraphs.

    Args:
        loss: Eq. 17, summed within a paragraph and averaged over the batch; only with labels.
        logits: (photos, length, vocabulary), aligned with `input_ids`: each token's place holds those that choose it.
        word_log_probs: (photos, length), aligned with `input_ids`; zero at padding.
        stop_logits: (photos, sentences), the logit of each sentence being the last.
        region_attentions: (photos, sentences, regions).
        sentence_mask: (photos, sentences).
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    word_log_probs: Tensor | None = None
    stop_logits: Tensor | None = None
    region_attentions: Tensor | None = None
    sentence_mask: Tensor | None = None


@dataclass
class ValueOutput(ModelOutput):
    """How well given paragraphs fit their photos, from about -0.1 (not at all) to 0.1.

    Args:
        word_values: (photos, length), aligned with `input_ids`: the value of the sentence up to that word.
        sentence_values: (photos, sentences): the value of the paragraph up to that sentence.
        sentence_mask: (photos, sentences).
        confidences: (photos, sentences): each sentence's chance of being true, if the checkpoint has learned that.
    """

    word_values: Tensor | None = None
    sentence_values: Tensor | None = None
    sentence_mask: Tensor | None = None
    confidences: Tensor | None = None


class Standardizer(nn.Module):
    """Centres and scales region features by statistics of the training photos."""

    mean: Tensor
    scale: Tensor

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(config.region_size))
        self.register_buffer("scale", torch.ones(config.region_size))
        self.dropout = Dropout(config.region_dropout)

    def fit(self, features: Tensor) -> None:
        """Take the statistics of `features` (regions, region_size)."""
        deviations = features.std(0, correction=0)
        self.mean.copy_(features.mean(0))
        # The floor keeps a channel that is nearly always silent from turning into loud noise.
        self.scale.copy_(deviations.clamp(min=max(0.5 * float(deviations.mean()), 1e-4)))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        gains = self.dropout(self.scale.reciprocal().expand(len(features), 1, -1))
        return (features.to(self.mean.dtype) - self.mean).mul_(gains).masked_fill_(~mask[..., None], 0)


class DHPVModel(PreTrainedModel, DHPVGenerationMixin):
    config: DHPVConfig
    main_input_name = "region_features"
    _tied_weights_keys: ClassVar[dict[str, str]] = {"worker.output.weight": "worker.embedding.weight"}  # type: ignore[misc]

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__(config)
        config.name_saved_code()
        config.pad_token_id = PAD  # `Seq2SeqTrainer` pads with it
        self.standardizer = Standardizer(config)
        self.manager = Manager(config)
        self.worker: Worker = PretrainedWorker(config) if config.worker_model else LSTMWorker(config)
        self.value_network = sealed(ValueNetwork(config, self.worker.state_size)) if config.has_value_network else None
        self.retrieval = sealed(Retrieval(config, self.worker.state_size)) if config.has_retrieval else None
        # A config derived from the model's would lose our own options when it is loaded again.
        self.generation_config = GenerationConfig(pad_token_id=PAD, bos_token_id=START)
        self.post_init()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | SealedLinear):
            initialization.normal_(module.weight, std=0.6 * module.in_features**-0.5)
            if module.bias is not None:
                initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=module.embedding_dim**-0.5)
        elif isinstance(module, Standardizer):
            initialization.zeros_(module.mean)
            initialization.ones_(module.scale)
        elif isinstance(module, Adapter):  # with these zeros, an untrained Worker is its base
            initialization.normal_(module.down, std=0.6 * module.down.shape[1] ** -0.5)
            initialization.zeros_(module.up)
        elif isinstance(module, PretrainedWorker):
            initialization.zeros_(module.topic_projection)
            initialization.zeros_(module.dot_gate)

    def get_input_embeddings(self) -> Any:
        """None for a pretrained Worker, whose embeddings belong to its base."""
        return getattr(self.worker, "embedding", None)

    def get_output_embeddings(self) -> nn.Linear | None:
        return getattr(self.worker, "output", None)

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> Any:
        """Refuses any other size: the processor, the Worker and the value networks all depend on the vocabulary."""
        size = self.config.vocab_size
        if new_num_tokens not in (None, size) or size % (pad_to_multiple_of or 1):
            advice = "training with --init_from adds your data's words to the model and its processor"
            reason = (
                "a pretrained Worker spells any word in its base's subwords" if self.config.worker_model else advice
            )
            raise ValueError(f"the vocabulary of {size} tokens cannot be resized: {reason}")
        return self.get_input_embeddings()

    def forward(
        self,
        region_features: Tensor,
        region_mask: Tensor | None = None,
        region_boxes: Tensor | None = None,
        input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        processor_fingerprint: Tensor | None = None,
        attention_mask: Tensor | None = None,
        output_logits: bool | None = None,
        return_dict: bool | None = None,
    ) -> Any:
        """Teacher forcing of one paragraph for each photo. The first arguments are the fields of `Inputs`.

        Args:
            output_logits: By default on, except in training with `labels`, where they would only fill the memory.
            return_dict: Off for a tuple in place of the `DHPVOutput`.
        """
        inputs = Inputs(
            region_features, region_mask, region_boxes, input_ids, labels, processor_fingerprint, attention_mask
        )
        if output_logits is None:
            output_logits = not (self.training and labels is not None)
        scene, ids = self.see(*inputs.photos), inputs.paragraphs()
        grid, chunks = to_grid(ids), []
        present = sentence_mask(grid)
        plan, briefs = self.plan(scene, grid)

        def record(logits: Tensor, prefixes: Prefixes) -> Tensor:
            chunks.append(logits)
            return logits

        forced = self.worker(scene, briefs, grid[present], record if output_logits else None)
        log_probs = spread(torch.cat([chosen for chosen, _ in forced]), ids != PAD)
        loss = None
        if labels is not None:
            is_last = ~functional.pad(present, (-1, 1))[present]
            stop_loss = functional.binary_cross_entropy_with_logits(
                plan.stop_logits.float(), is_last.float(), reduction="sum"
            )
            word_loss = -log_probs[inputs.scored(ids, labels != IGNORED_LABEL)].sum()
            loss = (self.config.stop_loss_weight * stop_loss + word_loss) / len(grid)  # Eq. 17
        output = DHPVOutput(
            loss=loss,
            logits=_as_given(torch.cat(chunks), ids) if output_logits else None,
            word_log_probs=log_probs[:, :-1].contiguous(),
            stop_logits=spread(plan.stop_logits, present),
            region_attentions=spread(plan.attention, present),
            sentence_mask=present,
        )
        return output if (self.config.return_dict if return_dict is None else return_dict) else output.to_tuple()

    def estimate_values(self, *tensors: Tensor | None, **named: Tensor | None) -> ValueOutput:
        """Eq. 7-10 for one paragraph a photo. The arguments are the fields of `Inputs`."""
        network = self.require("value_network")
        ids, reading = self._read_inputs(Inputs(*tensors, **named))
        word_values, sentence_values = network(reading)
        return ValueOutput(
            word_values=_as_given(word_values[reading.grid != PAD], ids),
            sentence_values=sentence_values,
            sentence_mask=sentence_mask(reading.grid),
            confidences=network.confidences(reading) if self.config.has_confidence else None,
        )

    def similarity(self, *tensors: Tensor | None, **named: Tensor | None) -> Tensor:
        """Eq. 15 for each sentence, (photos, sentences), zero past the last. It takes the fields of `Inputs`."""
        return self.require("retrieval")(self._read_inputs(Inputs(*tensors, **named))[1])

    @torch.no_grad()
    def _read_inputs(self, inputs: Inputs) -> tuple[Tensor, Reading]:
        ids = inputs.paragraphs()
        return ids, self.read(self.see(*inputs.photos), to_grid(ids))

    def require(self, network: str) -> Any:
        """The "value_network" or the "retrieval" model, which a checkpoint may leave out."""
        if getattr(self, network) is None:
            stage = "value_networks" if network == "value_network" else network
            raise ValueError(f"this checkpoint has no {network}: train one with --stages {stage}")
        return getattr(self, network)

    def see(self, features: Tensor, mask: Tensor | None = None, fingerprint: Tensor | None = None) -> Scene:
        """Check the processor's output, and show it to the Manager and the Worker."""
        expected = self.config.processor_fingerprint
        if fingerprint is not None and expected is not None and (fingerprint != expected).any():
            raise ValueError(
                "these inputs come from a processor with another vocabulary or other region features: "
                "load the processor from the model's own checkpoint"
            )
        if features.ndim != 3 or features.shape[2] != self.config.region_size or not features.numel():
            raise ValueError(
                f"region_features must be (photos, regions, {self.config.region_size}), not {tuple(features.shape)}"
            )
        mask = features.new_ones(features.shape[:2], dtype=torch.bool) if mask is None else mask.bool()
        if not mask.any(1).all():
            raise ValueError("region_mask leaves a photo without any region")
        return self.manager.see(self.standardizer(features, mask), mask, self.worker.see(features, mask))

    def plan(self, scene: Scene, grid: Tensor, photos: Tensor | None = None) -> tuple[Plan, Briefs]:
        """The Manager's plan and the Worker's brief for every sentence of `grid`.

        `photos` (paragraphs,) must be sorted. By default, each photo in turn has the same number of paragraphs.
        """
        present = sentence_mask(grid)
        paragraphs = present.nonzero()[:, 0]
        photos = (_in_turn(scene, grid) if photos is None else photos)[paragraphs]
        previous = self.worker.encode_sentences(functional.pad(grid, (0, 0, 1, -1), value=PAD)[present])
        plan = self.manager(scene, photos, previous, present)
        return plan, Briefs(plan.topics, photos, text_before(grid), spread(plan.topics, present)[paragraphs])

    def word_log_probs(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        """The log-probability of each of `words` (sentences, longest); zero at padding."""
        return spread(torch.cat([chosen for chosen, _ in self.worker(scene, briefs, words)]), words != PAD)

    @torch.no_grad()
    def read(self, scene: Scene, grid: Tensor, photos: Tensor | None = None) -> Reading:
        """What the value networks need of `grid`, whose `photos` are as in `plan`."""
        photos = _in_turn(scene, grid) if photos is None else photos
        if not any(network is not None and network.cues for network in (self.value_network, self.retrieval)):
            return Reading(grid, scene.mean_features[photos], None)
        (_, briefs), words = self.plan(scene, grid, photos), grid[sentence_mask(grid)]
        certainties = [torch.stack([own, every.amax(1)], dim=1) for own, every in self.worker(scene, briefs, words)]
        # The state that has read a word is the one that chooses the next.
        is_followed = functional.pad(words != PAD, (-1, 1))[words != PAD]
        states = self.worker.states(scene, briefs, words)[torch.arange(len(is_followed)).to(words) + is_followed]
        return Reading(grid, scene.mean_features[photos], torch.cat([states, torch.cat(certainties).to(states)], dim=1))


def _in_turn(scene: Scene, grid: Tensor) -> Tensor:
    return torch.arange(len(grid), device=grid.device) // (len(grid) // len(scene.mask))


def _as_given(by_token: Tensor, paragraphs: Tensor) -> Tensor:
    """From a row for each token of `Inputs.paragraphs()` to the layout of the caller's `input_ids`."""
    return spread(by_token, paragraphs != PAD)[:, :-1].contiguous()


DHPVModel.register_for_auto_class("AutoModel")
