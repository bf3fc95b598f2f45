"""`pipeline()` picks Apple's MPS by itself, so generation keeps to the operators that torch has there."""

from importlib.resources import files

import pytest
import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

from dhpv import layers
from dhpv.base_decoder import load_base

ANY_DEVICE = {"MPS", "CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}


@pytest.fixture(scope="module")
def lacking():
    """By torch's own table, since a build for the CPU registers no kernel for MPS."""
    table = yaml.load((files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_bytes(), yaml.CSafeLoader)
    entries = {entry["func"].partition("(")[0]: entry for entry in table}

    def has_kernel(entry):
        keys = {key.strip() for names in entry.get("dispatch", ()) for key in names.split(",")}
        if "structured_delegate" in entry:
            return "MPS" in keys or has_kernel(entries[entry["structured_delegate"]])
        return not keys or bool(keys & ANY_DEVICE)

    # On MPS, scaled_dot_product_attention chooses another kernel.
    return {name for name, entry in entries.items() if not (has_kernel(entry) or name.endswith("_for_cpu"))}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.dtypes = set(), set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.name().removeprefix("aten::"))
        result = operator(*args, **(kwargs or {}))
        self.dtypes.add(getattr(result, "dtype", None))
        return result


def test_operators_are_named_as_in_the_table(lacking):
    with Operators() as used:
        torch.ones(2).cumsum(0).to_mkldnn()
    assert "to_mkldnn" in used.names & lacking
    assert "cumsum" in used.names - lacking


@pytest.mark.parametrize("worker", ["lstm", "pretrained"])
def test_generation_uses_only_what_mps_has(worker, lacking, tiny_model, tiny_pretrained, monkeypatch):
    for hook in ("make_product", "make_coarse_product"):  # the packed ones are for CPU tensors only
        monkeypatch.setattr(layers, hook, layers.plain_product)
    load_base.cache_clear()  # a base in memory keeps its packed output layer
    judges = {"has_value_network": True, "has_confidence": True}
    model = tiny_model(**judges) if worker == "lstm" else tiny_pretrained(**judges)[0]
    photos, openings = torch.randn(2, 4, model.config.region_size), torch.tensor([[7, 3, 8], [0, 0, 0]])
    options = {"num_sentences": 3, "max_sentence_words": 2, "trigram_penalty": 1, "repeat_penalty": 1}
    with Operators() as used:
        for search in (
            {"min_confidence": 0.5, "repetition_penalty": 1.2, "output_scores": True, "return_dict_in_generate": True},
            {"num_candidates": 2, "top_k": 3, "top_p": 0.9, "input_ids": openings},
            {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1, "max_new_tokens": 7},
        ):
            model.generate(photos, **options, **search)
    assert {name for name in used.names if name in lacking or "::" in name} == set()
    assert torch.float64 not in used.dtypes
