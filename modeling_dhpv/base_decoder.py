"""The frozen text decoder of an image-text model, run on tokens that lie in one flat row."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForImageTextToText, PreTrainedConfig

from .layers import Product, fixed_product

# These are all laid out like Llama.
DECODER_TYPES = ("llama", "mistral", "qwen2")
PROJECTIONS = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj"), "self_attn"),
    **dict.fromkeys(("gate_proj", "up_proj", "down_proj"), "mlp"),
}
# The projections that read the same inputs, in the order of a `Block`.
GROUPS = ("q_proj", "k_proj", "v_proj"), ("o_proj",), ("gate_proj", "up_proj"), ("down_proj",)

Block = Sequence[Callable[[Tensor], Sequence[Tensor]]]  # for each of `GROUPS`, from inputs to each one's outputs
Projections = Sequence[Block]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def projection_shapes(name: str, text_config: PreTrainedConfig) -> dict[str, list[int]]:
    """The outputs and inputs of each linear layer in one block of a decoder."""
    if text_config.model_type not in DECODER_TYPES:
        supported = ", ".join(DECODER_TYPES)
        raise ValueError(
            f"{name}: the decoder type {text_config.model_type!r} is not supported; these are: {supported}"
        )
    size, wide, heads = text_config.hidden_size, text_config.intermediate_size, text_config.num_attention_heads
    head_size = getattr(text_config, "head_dim", None) or size // heads
    queries, keys = heads * head_size, text_config.num_key_value_heads * head_size
    shapes = [queries, size], [keys, size], [keys, size], [size, queries], [wide, size], [wide, size], [size, wide]
    return dict(zip(PROJECTIONS, shapes, strict=True))


class BaseDecoder:
    """Not a module: no checkpoint holds it, no optimizer sees it, and every model on this base shares it."""

    def __init__(self, model: Any) -> None:
        self.network, self.head = model.get_decoder(), model.get_output_embeddings()
        config = self.network.config
        self.dtype, self.epsilon = self.head.weight.dtype, config.rms_norm_eps
        self.heads_per_key = config.num_attention_heads // config.num_key_value_heads
        self.linears: list[dict[str, nn.Linear]] = [
            {name: layer.get_submodule(f"{part}.{name}") for name, part in PROJECTIONS.items()}
            for layer in self.network.layers
        ]
        self.norms = [
            (layer.input_layernorm.weight.float(), layer.post_attention_layernorm.weight.float())
            for layer in self.network.layers
        ]
        self.activation = self.network.layers[0].mlp.act_fn
        # Whether a text fits the photo shows more plainly here than at the end, which is given to the next word.
        self.middle_layer = 2 * (len(self.linears) - 1) // 3

    @cached_property
    def _fixed_head(self) -> Product:
        with torch.inference_mode(False):
            return fixed_product(self.head.weight, self.head.bias, coarse=True)

    def scores(self, states: Tensor) -> Tensor:
        """The logits of the base's own vocabulary."""
        return self.head(states.to(self.dtype)) if torch.is_grad_enabled() else self._fixed_head(states)

    def embed(self, ids: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(ids)

    def run(self, embeddings: Tensor, positions: Tensor, projections: Projections, attend: Attend) -> Tensor:
        """For `embeddings` (tokens, size), the last layer's states beside the middle one's: (tokens, 2 x size).

        `attend(layer, queries, keys, values)` gets (tokens, heads, head size) and decides which tokens see which.
        """
        hidden = middle = embeddings.float()
        cosines, sines = (part[0, :, None].to(self.dtype) for part in self.network.rotary_emb(hidden, positions[None]))
        head_size = sines.shape[2]
        sines[..., : head_size // 2].neg_()

        def heads(vectors: Tensor) -> Tensor:
            return vectors.to(self.dtype).view(len(vectors), -1, head_size)

        def rotated(vectors: Tensor) -> Tensor:
            return torch.addcmul(vectors * cosines, vectors.roll(head_size // 2, 2), sines)

        for index, (block, (first_norm, second_norm)) in enumerate(zip(projections, self.norms, strict=True)):
            queries, keys, values = map(heads, block[0](self._normalized(hidden, first_norm)))
            hidden = hidden + block[1](attend(index, rotated(queries), rotated(keys), values))[0]
            gates, contents = block[2](self._normalized(hidden, second_norm))
            hidden = hidden + block[3](self.activation(gates) * contents)[0]
            if index == self.middle_layer:
                middle = hidden
        last = self._normalized(hidden, self.network.norm.weight.float())
        return torch.cat([last, self._normalized(middle)], dim=1).to(self.dtype)

    def _normalized(self, hidden: Tensor, weight: Tensor | None = None) -> Tensor:
        return functional.rms_norm(hidden, hidden.shape[1:], weight, self.epsilon)


@lru_cache(maxsize=2)
def load_base(name: str, revision: str | None, device: torch.device) -> BaseDecoder:
    """In the precision that it was trained in where the device is fast at that, and in float32 elsewhere."""
    if device.type == "cpu":
        fast = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    else:
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # Loading may draw random numbers, and a seeded run must not depend on whether the base was in memory.
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        try:
            model = AutoModelForImageTextToText.from_pretrained(
                name, revision=revision, dtype="auto", use_safetensors=True, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise OSError(f"{name}, the base of this model, is not on disk and cannot be downloaded: {cause}") from None
        dtype = torch.bfloat16 if fast and model.dtype == torch.bfloat16 else torch.float32
        for part in (model.get_decoder(), model.get_output_embeddings()):
            part.requires_grad_(False).to(device)
            for weight in part.parameters():  # not the buffers: the rotary frequencies need float32
                weight.data = weight.data.to(dtype)
        return BaseDecoder(model.eval())
