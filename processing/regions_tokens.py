"""The image tokens of a vision-language model, as regions on a square grid."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoConfig, AutoModelForImageTextToText

from .regions_networks import InputFormat, load_pretrained, quiet_transformers, read_config

# Whether each kind of model takes a photo as a stack of tiles. We give it one tile, the whole photo.
TAKES_TILES = {"idefics3": True, "smolvlm": True, "llava": False}
HEAD_BY_HEAD = "dhpv_head_by_head"


def attend_head_by_head(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """One photo's unmasked attention. In bfloat16 on a CPU, this takes half the time of torch's fused kernel."""
    heads = zip(queries[0] * scaling, keys[0], values[0], strict=True)
    # oneDNN's softmax takes two thirds of the time of torch's own, both copies included.
    mixed = [(query @ key.T).to_mkldnn().softmax(1).to_dense() @ value for query, key, value in heads]
    return torch.stack(mixed, dim=1)[None], None


AttentionInterface.register(HEAD_BY_HEAD, attend_head_by_head)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def read_token_config(name: str, revision: str) -> Any:
    """The config of an image-text model of a kind that we support."""
    if (kind := read_config(name, revision).get("model_type")) not in TAKES_TILES:
        raise ValueError(f"{name}: the model type {kind!r} is not supported; these are: {', '.join(TAKES_TILES)}")
    with quiet_transformers():
        return AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


class TokenEncoder(nn.Module):
    """The vision tower and connector of an image-text model: a region is one of the vectors that its decoder reads."""

    def __init__(self, name: str, revision: str, device: torch.device) -> None:
        super().__init__()
        config = read_token_config(name, revision)
        config.text_config.num_hidden_layers = 0
        # The models were trained in bfloat16, so float32 would only be slower.
        dtype = torch.bfloat16 if config.dtype == torch.bfloat16 and has_fast_bfloat16(device) else torch.float32
        attention = HEAD_BY_HEAD if device.type == "cpu" and dtype == torch.bfloat16 else "sdpa"
        if attention == HEAD_BY_HEAD and config.vision_config.hidden_act == "gelu_pytorch_tanh":
            config.vision_config.hidden_act = "gelu"  # within 0.0005 of the tanh form, in a sixth of its time
        self.network = load_pretrained(
            AutoModelForImageTextToText, name, revision, config=config, dtype=dtype, attn_implementation=attention
        ).model
        self.network.set_input_embeddings(None)
        self.takes_tiles = TAKES_TILES[config.model_type]
        self.input_format = InputFormat.from_pretrained(name, revision, config.vision_config.image_size)

    def forward(self, pixels: Tensor) -> Tensor:
        """(photos, tokens, size), in reading order."""
        pixels = pixels.to(self.network.dtype)
        tokens = self.network.get_image_features(pixels[:, None] if self.takes_tiles else pixels).pooler_output
        count = len(tokens[0])
        if math.isqrt(count) ** 2 != count:
            raise ValueError(f"{self.network.name_or_path}: its {count} image tokens do not lie on a square grid")
        return torch.stack(list(tokens))
