from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from skimage import data
from transformers import AutoModel, AutoProcessor

import dhpv

STARTER = Path(dhpv.STARTER)


@pytest.fixture(scope="module")
def starter():
    return AutoModel.from_pretrained(STARTER), AutoProcessor.from_pretrained(STARTER)


def test_it_is_stored_small_and_loads_as_float32(starter):
    assert {tensor.dtype for tensor in load_file(STARTER / "model.safetensors").values()} == {torch.float16}
    assert {tensor.dtype for tensor in starter[0].state_dict().values()} == {torch.float32}
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 45e6


def test_it_carries_the_code_that_saving_would_copy(starter, tmp_path):
    for part in starter:
        part.save_pretrained(tmp_path)
    saved, carried = ({path.name: path.read_text() for path in folder.glob("*.py")} for folder in (tmp_path, STARTER))
    assert carried == saved != {}


def test_it_sees_a_cat_and_prefers_a_cats_paragraph(starter):
    model, processor = starter
    cat = Image.fromarray(data.chelsea())
    assert "cat" in processor.decode(model.generate(**processor(cat))[0]).split()[:5]
    values = model.estimate_values(**processor([cat, cat], ["A cat has green eyes.", "A bus is on the street."]))
    assert values.sentence_values[0, 0] > 0 > values.sentence_values[1, 0]
