"""Make a finished run the package's starter checkpoint: python -m dhpv.train.starter RUN"""

import argparse
import inspect
import os
import shutil
from pathlib import Path

import torch

import dhpv
from dhpv import processing

from .hub.model_card import CARD_NAME


def save_starter(run: Path, starter: Path) -> None:
    model = dhpv.DHPVModel.from_pretrained(run)
    processor = dhpv.DHPVProcessor.from_pretrained(run)
    shutil.rmtree(starter, ignore_errors=True)
    model.to(torch.float16).save_pretrained(starter)
    model.config.dtype = torch.float32  # what it loads as
    model.config.save_pretrained(starter)
    processor.save_pretrained(starter)
    shutil.copy(run / CARD_NAME, starter)

    # A checkpoint carries its code. Inside the repository, links keep that from being a second copy.
    for copy in starter.glob("*.py"):
        sources = (Path(inspect.getfile(package)).with_name(copy.name) for package in (dhpv, processing))
        copy.unlink()
        copy.symlink_to(os.path.relpath(next(filter(Path.exists, sources)), starter))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    save_starter(parser.parse_args().run, Path(dhpv.STARTER))
