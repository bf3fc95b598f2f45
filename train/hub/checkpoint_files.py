"""Which files of a checkpoint's folder may be published."""

from pathlib import Path

from dhpv.processing.sources.file_contents import read_json

from .checkpoint_code import standalone_code
from .locations import is_location
from .model_card import CARD_NAME

REQUIRED_FILES = ("config.json", "model.safetensors", "processor_config.json", "tokenizer.json")
OPTIONAL_FILES = ("generation_config.json", "tokenizer_config.json", CARD_NAME)


def read_checkpoint(folder: Path) -> dict[str, bytes]:
    """The model, the processor, the code that they name and the card. Nothing else in `folder` may be published."""
    for name in REQUIRED_FILES:
        if not (folder / name).is_file():
            raise ValueError(f"{folder}: not a checkpoint, since it has no {name}")
    config, processor = read_json(folder / "config.json"), read_json(folder / "processor_config.json")
    for network in (*(processor.get("region_settings") or {}).values(), config.get("worker_model")):
        if is_location(network):
            raise ValueError(
                f"{folder}: it needs the network in the local folder {network}, which nobody else can load;"
                " train with a network that is on the Hub"
            )

    paths = {folder / name for name in (*REQUIRED_FILES, *OPTIONAL_FILES) if (folder / name).is_file()}
    paths |= standalone_code(folder, config, processor)
    return {path.name: path.read_bytes() for path in sorted(paths)}
