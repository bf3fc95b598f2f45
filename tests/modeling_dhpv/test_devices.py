"""What accelerators need. `pipeline()` picks Apple's MPS by itself, so generation keeps to its operators."""

from importlib.resources import files

import pytest
import torch
import yaml
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dhpv import layers
from dhpv.base_decoder import load_base
from dhpv.devices import default_device, present_device
from dhpv.token_layout import FULL_STOP

ANY_DEVICE = {"MPS", "CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"}


@pytest.mark.parametrize(
    ("accelerator", "present", "default"),
    [(None, "cpu", "cpu"), ("cuda", "cuda", "cuda"), ("xpu", "xpu", "xpu"), ("mps", "mps", "cpu")],
)
def test_commands_choose_any_accelerator_but_mps(accelerator, present, default, monkeypatch):
    found = accelerator and torch.device(accelerator)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: found)
    assert (present_device().type, default_device().type) == (present, default)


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
    model = build(worker, tiny_model, tiny_pretrained).cpu()  # whose operators stand for those of MPS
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


def build(worker, tiny_model, tiny_pretrained):
    judges = {"has_value_network": True, "has_confidence": True}
    return tiny_model(**judges) if worker == "lstm" else tiny_pretrained(**judges)[0]


class Waits(TorchFunctionMode):
    """Counts the calls that make the host wait for a device."""

    NAMES = frozenset({"tolist", "item", "nonzero", "unique", "equal", "cpu", "__bool__", "__int__", "__float__"})
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        indices = args[1] if function.__name__.endswith("etitem__") else ()
        by_mask = any(
            getattr(part, "dtype", 0) == torch.bool for part in (indices if type(indices) is tuple else [indices])
        )
        self.count += by_mask or function.__name__ in self.NAMES
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("worker", ["lstm", "pretrained"])
@pytest.mark.parametrize("search", [{}, {"do_sample": True}])
def test_a_token_waits_for_the_device_twice(worker, search, tiny_model, tiny_pretrained):
    model, counts = build(worker, tiny_model, tiny_pretrained), []
    photos, layer = torch.randn(3, 4, model.config.region_size).to(model.device), model.worker.output_layer()
    options = {"num_sentences": 1, "trigram_penalty": 1, "repeat_penalty": 1, "max_sentence_words": 30}

    def ending_after(length):
        def logits(states, prefixes):
            scores = layer(states, prefixes)
            scores[:, FULL_STOP] = 1000 if prefixes.length == length else -1000
            return scores

        return lambda: logits

    for length in (5, 5, 25):  # the first call prepares the weights
        model.worker.output_layer = ending_after(length)
        with Waits() as waits:
            assert model.generate(photos, **options, **search).shape == (3, length + 1)
        counts.append(waits.count)
    assert 1 <= (counts[2] - counts[1]) / 20 < 2.5  # the LSTM waits once more for a word that is new to the batch


@pytest.mark.parametrize("worker", ["lstm", "pretrained"])
@pytest.mark.parametrize("narrow", [False, True])
def test_what_a_device_samples_it_scores_and_learns_as_the_cpu_does(
    worker, narrow, device, tiny_model, tiny_pretrained
):
    model = build(worker, tiny_model, tiny_pretrained)
    photos = torch.randn(3, 4, model.config.region_size)
    with torch.autocast(device.type, torch.bfloat16, enabled=narrow):
        output = model.generate(
            photos.to(device), do_sample=True, num_sentences=2, max_sentence_words=3, return_dict_in_generate=True
        )
        ids = output.sequences
        loss = model(photos.to(device), labels=ids.masked_fill(ids == 0, -100)).loss
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.worker.parameters())
    plain = model.cpu()(photos, labels=ids.masked_fill(ids == 0, -100).cpu())
    close = {"rtol": 0.05 if narrow else 1e-3, "atol": 0, "check_device": False}
    torch.testing.assert_close(output.sentence_log_probs.sum(1), plain.word_log_probs.sum(1), **close)
    torch.testing.assert_close(loss, plain.loss, **close)
