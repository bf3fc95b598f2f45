"""Whether the attention that pictures show lands on the objects that a sentence names.

    python benchmarks/attention.py --photos FOLDER --objects instances.json [--model NAME]

Chance is the share of the photo that those objects' boxes cover.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from dhpv.cli.describe.describer import Describer
from dhpv.cli.describe.options import add_model_arguments, decoding_options
from dhpv.cli.describe.picture import attention_map
from dhpv.processing.feature_cache import encode_through_cache
from dhpv.scoring.object_words import kind_named, mentioned_objects

SIDE = 48
MIDDLE = np.s_[SIDE * 3 // 8 : SIDE * 5 // 8, SIDE * 3 // 8 : SIDE * 5 // 8]


def object_masks(instances: dict) -> dict[str, dict[str, np.ndarray]]:
    """For each photo's file name, where each kind of object's boxes lie."""
    images, kinds = ({row["id"]: row for row in instances[key]} for key in ("images", "categories"))
    masks: dict[str, dict[str, np.ndarray]] = {image["file_name"]: {} for image in images.values()}
    for annotation in instances["annotations"]:
        image, (x, y, width, height) = images[annotation["image_id"]], annotation["bbox"]
        corners = np.divide([x, y, x + width, y + height], [image["width"], image["height"]] * 2)
        left, top, right, bottom = (SIDE * corners).round().astype(int)
        kind = kind_named(kinds[annotation["category_id"]]["name"])
        masks[image["file_name"]].setdefault(kind, np.zeros((SIDE, SIDE), bool))[top:bottom, left:right] = True
    return masks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", required=True, type=Path)
    parser.add_argument("--objects", required=True, type=Path)
    add_model_arguments(parser)
    arguments = parser.parse_args()
    describer, masks = Describer.from_arguments(arguments), object_masks(json.loads(arguments.objects.read_bytes()))
    photos = [str(arguments.photos / name) for name in masks]
    regions = list(encode_through_cache(describer.processor.region_encoder, photos, describer.model.device))

    sums = np.zeros((len(photos), 4))  # of sentences, hits, chances and hits of the photo's middle
    for start in range(0, len(photos), 16):
        paragraphs = describer.describe(regions[start : start + 16], explain=True, **decoding_options(arguments))
        for row, paragraph in enumerate(paragraphs, start):
            objects = masks[Path(photos[row]).name]
            for sentence in paragraph.sentences:
                named = [objects[kind] for kind in mentioned_objects(sentence.text) if kind in objects]
                if named and any(sentence.attention):
                    mask = np.any(named, axis=0)
                    brightest = attention_map((SIDE, SIDE), paragraph.boxes, sentence.attention) == 1
                    sums[row] += 1, mask[brightest].mean(), mask.mean(), mask[MIDDLE].mean()

    count, *shares = sums.sum(0)
    resampled = sums[np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))].sum(1)
    low, high = np.quantile((resampled[:, 1] - resampled[:, 2]) / resampled[:, 0], [0.025, 0.975])
    hits, chance, middle = (f"{share / count:.0%}" for share in shares)
    print(f"{count:.0f} sentences: the brightest place is on the object in {hits}, the photo's middle in {middle}.")
    print(f"Chance is {chance}, and the lead over it is [{100 * low:+.0f}, {100 * high:+.0f}] points.")


if __name__ == "__main__":
    main()
