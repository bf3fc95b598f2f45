import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from skimage import data
from transformers import AutoModel, AutoProcessor, pipeline

import dhpv
from dhpv.train.hub.publishing import read_checkpoint
from dhpv.train.starter import save_starter

STARTER = Path(dhpv.STARTER)


@pytest.fixture(scope="module")
def starter():
    return AutoModel.from_pretrained(STARTER), AutoProcessor.from_pretrained(STARTER)


def test_it_is_stored_small_and_loads_as_float32(starter):
    assert {tensor.dtype for tensor in load_file(STARTER / "model.safetensors").values()} == {torch.float16}
    assert {tensor.dtype for tensor in starter[0].state_dict().values()} == {torch.float32}
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 45e6


def code_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.py")}


def test_it_needs_no_links_and_holds_no_second_copy_of_the_code():
    assert not any(path.is_symlink() for path in STARTER.iterdir())
    assert sum(map(len, code_in(STARTER).values())) < 1000


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_saving_and_publishing_it_write_the_code_itself(line_end, tmp_path):
    clone = shutil.copytree(STARTER, tmp_path / "clone")
    for name, content in code_in(clone).items():
        (clone / name).write_bytes(content.replace(b"\n", line_end))
    pipeline("image-to-text", model=str(clone), trust_remote_code=True).save_pretrained(tmp_path / "saved")
    published = {name: content for name, content in read_checkpoint(clone).items() if name.endswith(".py")}
    assert published == code_in(tmp_path / "saved")
    assert b"class DHPVPipeline" in published["pipeline_dhpv.py"]
    assert b"class DHPVProcessor" in published["processing_dhpv.py"]


def test_a_shipped_checkpoint_is_replaced_only_by_a_whole_one(tiny_checkpoint, tmp_path):
    run, shipped = shutil.copytree(tiny_checkpoint, tmp_path / "run"), tmp_path / "package" / "small"
    shipped.mkdir(parents=True)
    (shipped / "old.txt").write_text("old")
    with pytest.raises(OSError, match=r"README\.md"):
        save_starter(run, shipped)
    assert [path.name for path in shipped.parent.rglob("*")] == ["small", "old.txt"]

    (run / "README.md").write_text("card")
    save_starter(run, shipped)
    assert not (shipped / "old.txt").exists()
    assert list(shipped.parent.iterdir()) == [shipped]
    assert code_in(shipped) == code_in(STARTER)
    assert AutoModel.from_pretrained(shipped).dtype == torch.float32


def test_it_sees_a_cat_and_prefers_a_cats_paragraph(starter):
    model, processor = starter
    cat = Image.fromarray(data.chelsea())
    assert "cat" in processor.decode(model.generate(**processor(cat))[0]).split()[:5]
    values = model.estimate_values(**processor([cat, cat], ["A cat has green eyes.", "A bus is on the street."]))
    assert values.sentence_values[0, 0] > 0 > values.sentence_values[1, 0]
