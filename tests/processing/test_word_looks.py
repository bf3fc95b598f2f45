import shutil

import pytest
import torch
from PIL import Image
from skimage import data
from torch.nn import functional
from transformers import AutoModel, PreTrainedTokenizerFast

from dhpv.processing.regions import RegionEncoder
from dhpv.processing.word_looks import word_looks


def test_a_look_is_the_text_towers_own_embedding_of_the_padded_prompt(tiny_siglip):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tiny_siglip)
    ids = tokenizer(["a photo of cat.", "a photo of tv."], padding="max_length", max_length=20, return_tensors="pt")
    expected = AutoModel.from_pretrained(tiny_siglip).text_model(ids.input_ids).pooler_output
    looks = word_looks(["cat", "TV"], RegionEncoder(tiny_siglip, pooling="head"))
    torch.testing.assert_close(looks, functional.normalize(expected), atol=1e-3, rtol=0)
    assert not torch.equal(*looks)


def test_known_words_need_no_network(tiny_siglip, monkeypatch):
    encoder = RegionEncoder(tiny_siglip, pooling="head")
    first = word_looks(["dog", "bus", "x" * 99], encoder)
    monkeypatch.delattr("dhpv.processing.word_looks.load_pretrained")
    assert torch.equal(word_looks(["bus", "Dog", "dog"], encoder), first[[1, 0, 0]])


def test_a_siglip_without_its_tokenizer_is_named(tiny_siglip, tmp_path):
    folder = shutil.copytree(tiny_siglip, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(OSError, match=r"bare: .*word_spotting=false"):
        word_looks(["cat"], RegionEncoder(folder, pooling="head"))


def test_the_default_network_sees_the_words_of_a_real_photo():
    encoder = RegionEncoder(pooling="head")
    photos = [Image.fromarray(photo) for photo in (data.chelsea(), data.coffee(), data.rocket())]
    wholes = encoder.encode(photos).region_features[:, 0].float()
    assert (wholes @ word_looks(["cat", "cup", "rocket"], encoder).T).argmax(1).tolist() == [0, 1, 2]
