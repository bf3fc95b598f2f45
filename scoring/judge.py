"""The judge: how likely a sentence is to be true of a photo, by an image-text model. It is Eq. 15's Sim."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForImageTextToText

from .chat import Chat

DEFAULT_JUDGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
DEFAULT_REVISION = "753c1752602b5e739af7a7fa6947a635051897a3"
# The default judge's adapters and calibration, from `python -m dhpv.train.judge`. Another judge is used untrained.
TUNING = Path(__file__).with_name("judge.safetensors")
# The question comes first, so that all sentences about a photo share it.
QUESTION = "Is the following sentence true of the image? Answer Yes or No.\n"
MAX_CLAIM_TOKENS = 256
# More would spend their time on attention between sentences that cannot see each other.
CLAIMS_PER_PASS = 16


def judge_revision(name: str) -> str | None:
    return DEFAULT_REVISION if name == DEFAULT_JUDGE else None


def evidence(logits: Tensor, claims: Sequence[str]) -> Tensor:
    """What the calibration weighs, (claims, 3): the logit, the number of words, and 1.

    The model says Yes to a long sentence that is mostly true. Unless length counts against it, a policy learns to
    write such sentences.
    """
    return torch.tensor([[logit, len(claim.split()), 1] for logit, claim in zip(logits.tolist(), claims, strict=True)])


class Judge:
    """Asks the model whether each claim is true, and reads the logit of Yes less that of No."""

    def __init__(self, name: str = DEFAULT_JUDGE, device: torch.device | str = "cpu", tuned: bool = True) -> None:
        self.device, revision = torch.device(device), judge_revision(name)
        # Loading may draw random numbers, and a seeded run must not depend on when its judge was loaded.
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            try:
                self.chat = Chat(name, revision)
                self.model: Any = AutoModelForImageTextToText.from_pretrained(
                    name, revision=revision, dtype="auto", attn_implementation="eager", trust_remote_code=False
                )
            except (OSError, ValueError) as error:
                raise OSError(f"{name}, the judge, cannot be loaded: {str(error).splitlines()[0]}") from None
            self.model.requires_grad_(False).to(self.device)
            if self.model.dtype != torch.bfloat16 or not _has_fast_bfloat16(self.device):
                self.model.float()
            self.decoder = self.model.get_decoder()
            self.calibration = torch.tensor([1.0, 0, 0])
            if tuned and name == DEFAULT_JUDGE:
                self._tune(load_file(TUNING))

        self.before, asked = self.chat.around_the_photo(QUESTION)
        _, with_claim = self.chat.around_the_photo(f"{QUESTION}#")
        claim_at = next(place for place, pair in enumerate(zip(asked, with_claim, strict=False)) if len({*pair}) > 1)
        self.question, self.ending = asked[:claim_at], asked[claim_at:]
        yes, no = (self.model.get_output_embeddings().weight[self._ids(f"so {word}")[-1]] for word in ("Yes", "No"))
        self.yes_less_no = yes.float() - no.float()

    @torch.no_grad()
    def __call__(self, image_tokens: Tensor, claims: Sequence[str]) -> list[float]:
        """The chance that each of `claims` is true of the photo with those `image_tokens` (tokens, size)."""
        if not claims:
            return []
        return (evidence(self.logits(image_tokens, claims), claims) @ self.calibration).sigmoid().tolist()

    @torch.no_grad()
    def image_tokens(self, photo: Image.Image) -> Tensor:
        """Of the whole photo, squashed to a square in one step, as for the Worker."""
        side, prepare = self.model.config.vision_config.image_size, self.chat.processor.image_processor
        square = photo.resize((side, side), prepare.resample)
        pixels = prepare([square], do_resize=False, return_tensors="pt")["pixel_values"]
        return self.model.get_image_features(pixels.to(self.device, self.model.dtype)).pooler_output[0]

    def logits(self, image_tokens: Tensor, claims: Sequence[str]) -> Tensor:
        """Uncalibrated, (claims,). The photo is read once, and so are the words with which several claims start."""
        prompt = torch.cat([self._embed(self.before), image_tokens.to(self.device, self.model.dtype)])
        prompt = torch.cat([prompt, self._embed(self.question)])
        lines = [(*self._ids(claim)[:MAX_CLAIM_TOKENS], *self.ending) for claim in claims]
        distinct = sorted(set(lines))
        answers: dict[tuple[int, ...], Tensor] = {}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.model.dtype == torch.bfloat16):
            cache = self.decoder(inputs_embeds=prompt[None], use_cache=True).cache
            for start in range(0, len(distinct), CLAIMS_PER_PASS):
                answers |= self._last_states(distinct[start : start + CLAIMS_PER_PASS], cache, len(prompt))
        with torch.autocast(self.device.type, enabled=False):
            return torch.stack([answers[line] for line in lines]).float() @ self.yes_less_no

    def _last_states(self, lines: list[tuple[int, ...]], cache: Any, offset: int) -> dict[tuple[int, ...], Tensor]:
        """One pass over a tree of the `lines`, in which each token sees the prompt and its own ancestors."""
        starts = dict.fromkeys(line[:length] for line in lines for length in range(1, len(line) + 1))
        places = {start: place for place, start in enumerate(starts)}
        mask = torch.full((len(places), offset + len(places)), -torch.inf, dtype=self.model.dtype)
        mask[:, :offset] = 0
        for start, place in places.items():
            if len(start) > 1:
                mask[place] = mask[places[start[:-1]]]
            mask[place, offset + place] = 0
        states = self.decoder(
            inputs_embeds=self._embed([start[-1] for start in places])[None],
            position_ids=torch.tensor([[offset + len(start) - 1 for start in places]], device=self.device),
            attention_mask=mask.to(self.device)[None, None],
            cache=cache,
        ).last_hidden_state[0]
        cache.crop(-len(places))
        return {line: states[places[line]] for line in lines}

    def _ids(self, text: str) -> list[int]:
        return self.chat.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def _embed(self, ids: Sequence[int]) -> Tensor:
        return self.decoder.get_input_embeddings()(torch.tensor(ids, dtype=torch.long, device=self.device))

    def _tune(self, tuning: dict[str, Tensor]) -> None:
        self.calibration = tuning["calibration"]
        for name, weight in self.decoder.named_parameters():
            if f"{name}.up" in tuning:
                change = tuning[f"{name}.up"].float() @ tuning[f"{name}.down"].float()
                weight.data = (weight + change.to(self.device)).to(weight.dtype)


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
