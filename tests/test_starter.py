import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from skimage import data
from transformers import AutoModel, AutoProcessor, pipeline

import dhpv
from dhpv.scoring.judge import Judge
from dhpv.train.hub.checkpoint_files import read_checkpoint
from dhpv.train.starter import save_starter

STARTER = Path(dhpv.STARTER)


@pytest.mark.parametrize("folder", [STARTER, Path(dhpv.SMALL)], ids=["starter", "small"])
def test_each_is_stored_small_and_loads_as_float32(folder):
    stored = {tensor.dtype for tensor in load_file(folder / "model.safetensors").values() if tensor.is_floating_point()}
    assert stored == {torch.float16}
    assert {weight.dtype for weight in AutoModel.from_pretrained(folder).parameters()} == {torch.float32}
    assert sum(path.stat().st_size for path in folder.iterdir()) < 45e6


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


def test_the_starter_and_the_judge_see_a_cat_and_doubt_a_bus(load_model, inputs_from, device):
    model, processor = load_model(STARTER), AutoProcessor.from_pretrained(STARTER)
    inputs = inputs_from(processor, Image.fromarray(data.chelsea()))
    output = model.generate(**inputs, return_dict_in_generate=True)
    assert "cat" in processor.decode(output.sequences[0]).split(".")[0]
    assert (output.confidences[0, 1:] >= model.generation_config.min_confidence).all()

    claims, features = ["A cat has green eyes.", "A bus is on the street."], inputs["region_features"]
    values = model.estimate_values(
        features.expand(2, -1, -1), input_ids=inputs_from(processor, text=claims)["input_ids"]
    )
    assert values.confidences[0, 0] > values.confidences[1, 0]
    cat, bus = Judge(device=device)(features[0], claims)
    assert cat > 0.6 and bus < 0.2


def test_the_small_checkpoint_sees_a_cat_and_prefers_a_cats_paragraph(load_model, inputs_from):
    model, processor = load_model(dhpv.SMALL), AutoProcessor.from_pretrained(dhpv.SMALL)
    cat = Image.fromarray(data.chelsea())
    assert "cat" in processor.decode(model.generate(**inputs_from(processor, cat))[0]).split()[:5]
    values = model.estimate_values(
        **inputs_from(processor, [cat, cat], ["A cat has green eyes.", "A bus is on the street."])
    )
    assert values.sentence_values[0, 0] > 0 > values.sentence_values[1, 0]
