"""Photo to regions against the arithmetic floor, and photo to paragraph against a small vision-language model."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timing
from PIL import Image
from timing import Row, best_time
from transformers import AutoModelForImageTextToText, AutoProcessor

import dhpv
from dhpv.processing.photos import find_photos, read_photo
from dhpv.processing.regions import RegionEncoder

# SigLIP 2 base: 12 layers of width 768 on 196 patches of 16 x 16 x 3. Matrix products only, attention included.
DEFAULT_FLOPS = 12 * (24 * 196 * 768**2 + 4 * 196**2 * 768) + 2 * 196 * 768**2
OTHER_SETTINGS = {
    "DINOv2 small": {"encoder": "facebook/dinov2-small"},
    "ResNet-50": {"encoder": "microsoft/resnet-50"},
    "DETR boxes and VGG-16": {"encoder": "timm/vgg16.tv_in1k", "boxes": "facebook/detr-resnet-50"},
}
PEER = "HuggingFaceTB/SmolVLM-256M-Instruct"
PEER_PROMPT = "Describe this image in a detailed paragraph."


def measure() -> Iterator[Row]:
    photos = find_photos(Path(timing.DATA) / "stanford/images")[::300][:12]
    floor = DEFAULT_FLOPS / timing.matrix_speed()
    yield Row("photo to regions", seconds_a_photo(RegionEncoder(), photos), floor_seconds=floor)
    with tempfile.TemporaryDirectory() as folder:
        large = save_as_a_phone_would(photos[0], Path(folder) / "large.jpg")
        seconds = seconds_a_photo(RegionEncoder(), [large] * len(photos))
        note = f"{large.stat().st_size / 1e6:.1f} MB; decoding is not in the floor"
        yield Row("12-megapixel JPEG to regions", seconds, floor_seconds=floor, note=note)
    yield photo_to_paragraph(photos[0])
    for name, settings in OTHER_SETTINGS.items():
        yield Row(f"photo to regions, {name}", seconds_a_photo(RegionEncoder(**settings), photos[:4]))


def seconds_a_photo(encoder: RegionEncoder, photos: list[Path]) -> float:
    encoder.encode(photos[:1], timing.device())
    return best_time(lambda: encoder.encode(photos, timing.device()), repeats=2) / len(photos)


def save_as_a_phone_would(photo: Path, path: Path) -> Path:
    """With a sensor's noise, without which the file would be unfairly small and quick to decode."""
    enlarged = np.asarray(read_photo(photo).resize((4032, 3024)))
    noise = np.random.default_rng(0).integers(-8, 9, (3024, 4032, 1), dtype=np.int16)
    exif = Image.Exif()
    exif[0x0112] = 6  # held upright
    Image.fromarray((enlarged + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92, exif=exif)
    return path


def photo_to_paragraph(photo: Path) -> Row:
    device = timing.device()
    model, processor = (
        dhpv.DHPVModel.from_pretrained(dhpv.SMALL).to(device),
        dhpv.DHPVProcessor.from_pretrained(dhpv.SMALL),
    )

    def describe() -> str:
        return processor.decode(model.generate(**processor(images=photo, device=device).to(device))[0])

    words = len(describe().split())

    peer = AutoModelForImageTextToText.from_pretrained(PEER, dtype="float32").to(device)
    peer_processor = AutoProcessor.from_pretrained(PEER, do_image_splitting=False)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PEER_PROMPT}]}
    prompt = peer_processor.apply_chat_template([message], add_generation_prompt=True)

    def peer_writes(tokens: int) -> list[int]:
        inputs = peer_processor(text=prompt, images=[read_photo(photo)], return_tensors="pt").to(device)
        return peer.generate(**inputs, min_new_tokens=tokens, max_new_tokens=tokens)[0, -tokens:].tolist()

    # The peer is timed on the fewest tokens that hold as many words as our paragraph.
    sample = peer_writes(2 * words)
    tokens = next(n for n in range(1, len(sample) + 1) if len(peer_processor.decode(sample[:n]).split()) >= words)
    return Row(
        "photo to paragraph, warm",
        best_time(describe),
        baseline="SmolVLM-256M",
        baseline_seconds=best_time(lambda: peer_writes(tokens), repeats=2),
        note=f"{words} words; the peer writes {tokens} tokens, without image splitting",
    )
