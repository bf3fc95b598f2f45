"""Tune the default judge on a dataset's training split, and calibrate it on labelled sentences about other photos."""

import argparse
from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from datasets import Dataset
from torch import Tensor

from dhpv.devices import default_device
from dhpv.processing.feature_cache import DatasetPhotos, region_features
from dhpv.processing.regions import TOKENS, RegionEncoder
from dhpv.processing.sources.atomic import write_atomically
from dhpv.processing.sources.file_contents import parse_json_lines
from dhpv.processing.sources.paragraphs import load_paragraphs
from dhpv.scoring.claims import claims
from dhpv.scoring.judge import DEFAULT_JUDGE, DEFAULT_REVISION, Judge, evidence
from dhpv.train.run.cpu_setup import keep_freed_memory

from .calibration import area_under_curve, calibrate
from .tuning import tune

ENCODER = RegionEncoder(DEFAULT_JUDGE, DEFAULT_REVISION, TOKENS)


@torch.no_grad()
def labelled_evidence(judge: Judge, validation: Dataset, labels: Path) -> tuple[Tensor, Tensor, Tensor]:
    """For each sentence labelled T, R or F: the judge's evidence, whether it is true, and if a model wrote it."""
    photos: dict[str, dict[str, list[dict[str, str]]]] = defaultdict(lambda: defaultdict(list))
    for _, row in sorted(parse_json_lines(labels), key=lambda pair: pair[1]["position"]):
        photos[str(row["image_id"])][row["system"]].append(row)
    labelled = validation.select([row for row, image_id in enumerate(validation["image_id"]) if image_id in photos])
    tokens, parts, rows = region_features(labelled, ENCODER, device=judge.device), [], []
    for position, row in enumerate(tokens.rows):
        paragraphs = photos[labelled["image_id"][row]].values()
        texts = [claim for sentences in paragraphs for claim in claims([sentence["text"] for sentence in sentences])]
        parts.append(evidence(judge.logits(tokens.batch([position])["region_features"][0], texts), texts))
        rows += [sentence for sentences in paragraphs for sentence in sentences]
    flags = torch.tensor([(row["label"] != "U", row["label"] != "F", row["system"] != "reference") for row in rows])
    settled, is_true, by_model = flags.unbind(1)
    return torch.cat(parts)[settled], is_true[settled], by_model[settled]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dhpv.train.judge", description=__doc__)
    parser.add_argument("--data", required=True, metavar="SOURCE")
    parser.add_argument(
        "--labels", required=True, type=Path, help="JSON Lines: image_id, system, position, text, label"
    )
    parser.add_argument("--output", required=True, type=Path, help="the package reads scoring/judge.safetensors")
    parser.add_argument("--photos", type=int, default=1200, help="training photos (default: %(default)s)")
    arguments = parser.parse_args()

    keep_freed_memory()
    dataset = load_paragraphs(arguments.data)
    train = dataset["train"].select(DatasetPhotos(dataset["train"]).rows[: arguments.photos])
    judge = Judge(device=default_device(), tuned=False)
    tokens = region_features(train, ENCODER, device=judge.device)
    tuning = tune(judge, tokens, [references[0] for references in train["references"]])
    seen, is_true, by_model = labelled_evidence(judge, dataset["validation"], arguments.labels)
    calibration = calibrate(seen[by_model], is_true[by_model])  # people's sentences stay true as they get longer
    write_atomically(arguments.output, safetensors.torch.save(tuning | {"calibration": calibration}))
    for name, rows in {"all": torch.ones_like(by_model), "models'": by_model}.items():
        area = area_under_curve(seen[rows] @ calibration, is_true[rows])
        print(f"AUC {area:.3f} on {name} {int(rows.sum()):,} sentences")


if __name__ == "__main__":
    main()
