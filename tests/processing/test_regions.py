import copy
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional

from dhpv.processing.photos import PhotoError
from dhpv.processing.regions import RegionEncoder
from dhpv.processing.regions_networks import GridEncoder, InputFormat, SigmoidGELU

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PATCHES = SIZES | {"image_size": 48, "patch_size": 8}
TEXT = SIZES | {"vocab_size": 9, "bos_token_id": 1, "eos_token_id": 2}


def noise(seed, size=(50, 40)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def plain_pixels(image, size):
    levels = torch.tensor(np.array(image.resize((size, size), Image.Resampling.BILINEAR)))
    return ((levels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)[None]


def saved(network, folder, size=48):
    network.save_pretrained(folder)
    preprocessing = {"size": {"height": size, "width": size}, "image_mean": MEAN, "image_std": STD, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return folder


@pytest.mark.parametrize(
    ("model_type", "options", "leading_tokens"),
    [
        ("vit", PATCHES, 1),
        ("dinov2", PATCHES, 1),
        ("dinov2_with_registers", PATCHES, 5),
        ("siglip", {"vision_config": PATCHES, "text_config": TEXT}, 0),
        ("clip", {"vision_config": PATCHES, "text_config": TEXT}, 1),
        ("swin", {"image_size": 48, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 3}, 0),
        ("resnet", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, None),
        ("convnext", {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}, None),
    ],
)
def test_regions_are_means_of_the_networks_own_output(tmp_path, capfd, model_type, options, leading_tokens, device):
    network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **options)).eval()
    encoder = RegionEncoder(saved(network, tmp_path))
    with torch.no_grad():
        grid = getattr(network, "vision_model", network)(plain_pixels(noise(0), 48)).last_hidden_state[0]
    if leading_tokens is not None:
        grid = grid[leading_tokens:].T.reshape(16, 6, 6)
    expected = torch.cat([functional.adaptive_avg_pool2d(grid, level).flatten(1).T for level in (1, 2, 3, 6)])

    capfd.readouterr()
    features, boxes = encoder.encode([noise(0)], device)
    assert capfd.readouterr() == ("", "")
    assert (features.dtype, boxes.shape, encoder.feature_size) == (torch.float16, (1, 50, 4), 16)
    torch.testing.assert_close(features[0].float(), expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("preprocessing", "size"),
    [
        ({"size": 32}, 32),
        ({"size": {"shortest_edge": 40}}, 40),
        ({"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": {"height": 24, "width": 24}}, 24),
    ],
)
def test_the_input_size_is_what_the_network_saw_in_training(tmp_path, preprocessing, size):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    assert InputFormat.from_pretrained(str(tmp_path), "main").pixels(noise(0)).shape == (1, 3, size, size)


EFFICIENTNET = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
MOBILEVIT = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}


@pytest.mark.parametrize(
    ("model_type", "options", "steps", "by_hand"),
    [
        ("mobilevit", MOBILEVIT, {"do_flip_channel_order": True}, lambda rgb: rgb.flip(2) / 255),
        (
            "mobilevit",
            MOBILEVIT,
            {"feature_extractor_type": "MobileViTFeatureExtractor"},
            lambda rgb: rgb.flip(2) / 255,
        ),
        ("efficientnet", EFFICIENTNET, {}, lambda rgb: (rgb / 255 - torch.tensor(MEAN)) / torch.tensor(STD) ** 2),
        (
            "efficientnet",
            EFFICIENTNET,
            {"rescale_factor": 1 / 127.5, "rescale_offset": True, "do_normalize": False, "include_top": False},
            lambda rgb: rgb / 127.5 - 1,
        ),
        ("vit", PATCHES, {"do_rescale": False}, lambda rgb: (rgb - torch.tensor(MEAN)) / torch.tensor(STD)),
    ],
)
def test_a_network_gets_the_pixels_of_its_own_preprocessing(tmp_path, model_type, options, steps, by_hand, device):
    network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **options))
    settings = saved(network, tmp_path) / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | steps))
    levels = torch.tensor(np.array(noise(0).resize((48, 48), Image.Resampling.BILINEAR)))
    pixels = GridEncoder(str(tmp_path), "main", None).input_format.pixels(noise(0))
    torch.testing.assert_close(pixels, by_hand(levels).permute(2, 0, 1)[None])
    assert RegionEncoder(tmp_path).encode([noise(0)], device).region_features.shape[:2] == (1, 50)


def test_plain_normalising_is_exact(tmp_path):
    network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model("vit", **PATCHES))
    pixels = GridEncoder(str(saved(network, tmp_path)), "main", None).input_format.pixels(noise(0))
    assert torch.equal(pixels, plain_pixels(noise(0), 48))


def test_the_quicker_gelu_is_the_same_function():
    hidden = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([-1e6, 1e6])])
    torch.testing.assert_close(SigmoidGELU()(hidden), functional.gelu(hidden, approximate="tanh"), atol=1e-6, rtol=1e-6)


def test_a_cpus_features_do_not_depend_on_the_batch_the_form_of_the_photo_or_autocast(tiny_encoder, tmp_path):
    encoder = RegionEncoder(tiny_encoder)
    path = tmp_path / "photo.jpg"
    noise(1, (900, 700)).save(path)
    Image.open(path).save(tmp_path / "copy.png")
    alone = encoder.encode([path]).region_features[0]
    with torch.autocast("cpu"):
        batch = encoder.encode([noise(2), str(path), path.read_bytes(), Image.open(path), tmp_path / "copy.png"])
    assert [torch.equal(features, alone) for features in batch.region_features] == [False, True, True, True, True]


def test_a_bad_photo_raises_in_a_batch_and_keeps_its_place_in_a_stream(tiny_encoder, tmp_path, device):
    photos = [noise(0), tmp_path / "gone.jpg", noise(1)]
    with pytest.raises(PhotoError, match="gone"):
        RegionEncoder(tiny_encoder).encode(photos, device)
    failed = [isinstance(result, PhotoError) for result in RegionEncoder(tiny_encoder).encode_each(photos, device)]
    assert failed == [False, True, False]


def test_settings_rebuild_the_encoder_and_pin_its_weights(tiny_encoder, tmp_path):
    assert RegionEncoder().settings["revision"] == "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
    folder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    settings = json.loads(json.dumps(RegionEncoder(folder).settings))
    assert copy.deepcopy(RegionEncoder(**settings)).settings == settings

    weights = load_file(folder / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, folder / "model.safetensors")
    assert RegionEncoder(folder).settings != settings
    with pytest.raises(ValueError, match="have changed"):
        RegionEncoder(**settings).encode([noise(0)])


def test_loading_leaves_the_random_numbers_alone(tmp_path, device):
    without_pooler = transformers.ViTModel(transformers.ViTConfig(**PATCHES), add_pooling_layer=False)
    encoder = RegionEncoder(saved(without_pooler, tmp_path))
    state = torch.get_rng_state()
    encoder.encode([noise(0)], device)
    assert torch.equal(torch.get_rng_state(), state)


def test_networks_that_would_give_nonsense_are_refused(tmp_path):
    folder = saved(transformers.ViTModel(transformers.ViTConfig(**PATCHES)), tmp_path / "partial")
    transformers.ViTConfig(**PATCHES | {"num_hidden_layers": 2}).save_pretrained(folder)
    transformers.ViTMAEConfig(**PATCHES).save_pretrained(tmp_path / "mae")
    transformers.BertModel(transformers.BertConfig(**TEXT)).save_pretrained(tmp_path / "bert")
    for name, cause in {"partial": "weights are missing", "mae": "shuffles", "bert": "not a vision network"}.items():
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            RegionEncoder(tmp_path / name).encode([noise(0)])
    with pytest.raises(ValueError, match="image_size"):
        RegionEncoder(image_size=0)


def test_the_whole_photos_box_gets_vggs_own_fc7(tmp_path, device):
    torch.manual_seed(0)
    blocks = [(0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)]
    shapes = {f"features.{index}": (6, 6 if index else 3, 3, 3) for block in blocks for index in block}
    shapes |= {"pre_logits.fc1": (20, 6, 7, 7), "pre_logits.fc2": (20, 20, 1, 1)}
    weights = {f"{name}.weight": torch.nn.init.kaiming_normal_(torch.empty(shape)) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": torch.rand(shape[0]) / 10 for name, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    preprocessing = {"input_size": [3, 224, 224], "mean": MEAN, "std": STD}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vgg16", "pretrained_cfg": preprocessing}))

    def layer(hidden, name, padding=0):
        return functional.conv2d(hidden, weights[f"{name}.weight"], weights[f"{name}.bias"], padding=padding).relu()

    hidden = plain_pixels(noise(0), 224)
    for block in blocks:
        for index in block:
            hidden = layer(hidden, f"features.{index}", padding=1)
        hidden = functional.max_pool2d(hidden, 2)
    fc7 = layer(layer(hidden, "pre_logits.fc1"), "pre_logits.fc2").flatten()

    features = RegionEncoder(tmp_path).encode([noise(0)], device).region_features[0].float()
    assert fc7.any()
    torch.testing.assert_close(features[0], fc7, rtol=2e-3, atol=1e-4)
    assert len(features.unique(dim=0)) == 50


@pytest.mark.parametrize("kind", ["grid", "smolvlm", "llava"])
def test_an_accelerators_batches_give_each_photo_its_own_regions(kind, device, tiny_encoder, tiny_bases, monkeypatch):
    encoder = RegionEncoder(tiny_encoder) if kind == "grid" else RegionEncoder(tiny_bases[kind], boxes="tokens")
    photos = [noise(0), b"bad", noise(1), b"bad", b"bad", b"bad", noise(2)]
    alone = [encoder.encode([photo]) for photo in (photos[0], photos[2], photos[6])]
    monkeypatch.setattr("dhpv.processing.regions.CPU_BATCH", 3)
    results = list(encoder.encode_each(photos, device))
    assert [isinstance(result, PhotoError) for result in results] == [photo == b"bad" for photo in photos]
    for (features, boxes), expected in zip((results[0], results[2], results[6]), alone, strict=True):
        torch.testing.assert_close((features[None], boxes[None]), tuple(expected), atol=0.01, rtol=0.01)


def test_a_missing_folder_is_not_blamed_on_the_hub(tmp_path):
    with pytest.raises(OSError, match=r"nope: no such folder$"):
        RegionEncoder(tmp_path / "nope").encode([noise(0)])
