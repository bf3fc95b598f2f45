"""The judge beside a plain slow version: one whole chat for each sentence, through the model's own forward."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from dhpv.processing.regions import TOKENS, RegionEncoder
from dhpv.scoring import judge as judging
from dhpv.scoring.judge import QUESTION, Judge

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
CLAIMS = ["The wall is red.", "The wall is blue.", "A stripe.", "The wall is red.", "The wall is red. It is bare."]


@pytest.fixture(scope="module", params=["smolvlm", "llava"])
def name(request, tiny_bases):
    return str(tiny_bases[request.param])


@pytest.fixture(scope="module")
def judge(name, device):
    return Judge(name, device)


@torch.no_grad()
def slow_logits(name, claims, change=lambda model: None):
    model, processor = AutoModelForImageTextToText.from_pretrained(name), AutoProcessor.from_pretrained(name)
    processor.image_processor.do_image_splitting = False
    change(model)
    yes, no = (processor.tokenizer.encode(f"so {word}")[-1] for word in ("Yes", "No"))
    assert yes != no
    # A SentencePiece tokenizer starts any text with a space, and the judge tokenizes each claim by itself.
    gap = " " if model.config.model_type == "llava" else ""
    answers = []
    for claim in claims:
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION + gap + claim}]}
        chat = processor.apply_chat_template([message], add_generation_prompt=True)
        logits = model(**processor(text=[chat], images=[PHOTO], return_tensors="pt")).logits[0, -1]
        answers.append(logits[yes] - logits[no])
    return torch.stack(answers)


@pytest.mark.parametrize("claims_per_pass", [1, 3, 16])
def test_chances_equal_those_of_a_chat_for_each_claim(name, judge, claims_per_pass, monkeypatch):
    monkeypatch.setattr(judging, "CLAIMS_PER_PASS", claims_per_pass)
    expected = slow_logits(name, CLAIMS).sigmoid()
    assert expected.std() > 0.01
    assert judge(judge.image_tokens(PHOTO), CLAIMS) == pytest.approx(expected.tolist(), abs=1e-5)


def test_the_default_judge_takes_its_adapters_and_calibration(name, judge, device, tmp_path, monkeypatch):
    torch.manual_seed(0)
    weight, up, down = "layers.1.mlp.up_proj.weight", torch.randn(24, 2), torch.randn(2, 16)
    save_file(
        {f"{weight}.up": up, f"{weight}.down": down, "calibration": torch.tensor([0.5, -0.1, -1])}, tmp_path / "tuning"
    )
    monkeypatch.setattr(judging, "TUNING", tmp_path / "tuning")
    monkeypatch.setattr(judging, "DEFAULT_JUDGE", name)
    logits = slow_logits(name, CLAIMS, lambda model: model.get_decoder().get_parameter(weight).add_(up @ down))
    tokens, words = judge.image_tokens(PHOTO), torch.tensor([len(claim.split()) for claim in CLAIMS])
    expected = (0.5 * logits - 0.1 * words - 1).sigmoid()
    assert Judge(name, device)(tokens, CLAIMS) == pytest.approx(expected.tolist(), abs=1e-5)
    assert Judge(name, device, tuned=False)(tokens, CLAIMS) == judge(tokens, CLAIMS)


def test_the_cached_regions_are_its_image_tokens(name, judge, device):
    wide = PHOTO.resize((90, 40))
    [regions] = RegionEncoder(name, None, TOKENS).encode_each([wide], device)
    torch.testing.assert_close(regions.region_features.float(), judge.image_tokens(wide).cpu(), atol=0.01, rtol=0.01)


def test_a_long_claim_is_cut(judge, monkeypatch):
    monkeypatch.setattr(judging, "MAX_CLAIM_TOKENS", 3)
    first, second = judge(judge.image_tokens(PHOTO), ["The wall is very red.", "The wall is very blue."])
    assert first == second


def test_loading_draws_no_random_number(name, device):
    state = torch.get_rng_state()
    Judge(name, device)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(OSError, match=f"{tmp_path.name}, the judge, cannot be loaded"):
        Judge(str(tmp_path))
