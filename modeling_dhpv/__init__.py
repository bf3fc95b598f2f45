"""Describe a photo in a paragraph with the Densely Supervised Hierarchical Policy-Value network."""

import os
from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from .import_hook import when_imported

if TYPE_CHECKING:
    from .configuration_dhpv import DHPVConfig
    from .modeling_dhpv import DHPVModel
    from .processing.processing_dhpv import DHPVProcessor
    from .processing.sources.paragraphs import load_paragraphs
    from .scoring import metric_path

__all__ = ["SMALL", "STARTER", "DHPVConfig", "DHPVModel", "DHPVProcessor", "load_paragraphs", "metric_path"]

STARTER = str(files("dhpv.hub_configs") / "starter")
SMALL = str(files("dhpv.hub_configs") / "small")

_MODULES = {
    "DHPVConfig": ".configuration_dhpv",
    "DHPVModel": ".modeling_dhpv",
    "DHPVProcessor": ".processing.processing_dhpv",
    "load_paragraphs": ".processing.sources.paragraphs",
    "metric_path": ".scoring",
}


def checkpoint_path(name: str | os.PathLike[str]) -> str:
    """The words "starter" and "small" stand for the package's checkpoints. A folder of that name is "./small"."""
    return {"starter": STARTER, "small": SMALL}.get(name, name) if isinstance(name, str) else os.fspath(name)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dhpv")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__


def _set_up() -> None:
    from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText, AutoProcessor

    from . import DHPVConfig, DHPVModel, DHPVProcessor, layers, packing
    from .processing import regions_networks

    layers.make_product = regions_networks.make_product = packing.packed_product
    layers.make_coarse_product = packing.int8_product
    layers.compute_product = packing.onednn_linear
    packing.reuse_large_blocks()
    AutoConfig.register(DHPVConfig.model_type, DHPVConfig, exist_ok=True)
    AutoModel.register(DHPVConfig, DHPVModel, exist_ok=True)
    AutoModelForImageTextToText.register(DHPVConfig, DHPVModel, exist_ok=True)
    AutoProcessor.register(DHPVConfig, DHPVProcessor, exist_ok=True)


# Registering takes seconds of importing, which a program that never uses transformers, such as `dhpv score`, is spared.
when_imported("transformers", _set_up)
