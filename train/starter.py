"""Make a finished run one of the package's checkpoints: python -m dhpv.train.starter RUN [--name starter|small]"""

import argparse
import shutil
from importlib.resources import files
from pathlib import Path

import torch

import dhpv
from dhpv.processing.sources.atomic import atomic_folder

from .hub.checkpoint_code import forward_code
from .hub.model_card import CARD_NAME


def save_starter(run: Path, starter: Path) -> None:
    model = dhpv.DHPVModel.from_pretrained(run)
    processor = dhpv.DHPVProcessor.from_pretrained(run)
    with atomic_folder(starter) as draft:
        model.to(torch.float16).save_pretrained(draft)
        model.config.dtype = torch.float32  # what it loads as
        model.config.save_pretrained(draft)
        processor.save_pretrained(draft)
        shutil.copy(run / CARD_NAME, draft)
        forward_code(draft, model.config.to_dict(), processor.to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--name", choices=["starter", "small"], default="starter", help="the checkpoint to replace")
    arguments = parser.parse_args()
    save_starter(arguments.run, Path(str(files("dhpv.hub_configs") / arguments.name)))
