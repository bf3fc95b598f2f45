"""From a data source, and perhaps a checkpoint, to all that the first stage needs."""

import hashlib
import logging
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from datasets import Dataset

from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.feature_cache import DatasetPhotos, region_features
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.regions import RegionEncoder
from dhpv.processing.sources.paragraphs import load_paragraphs, pick_split
from dhpv.train.recipe import Recipe, StageName
from dhpv.train.run.models import new_model, with_vocabulary
from dhpv.train.run.processes import Processes
from dhpv.train.stages.stage import Workbench

from .decoding_defaults import generation_config
from .examples import Examples, Split

logger = logging.getLogger(__name__)

# What a stage needs from an earlier one, and the field of the config that says whether a checkpoint has it.
NEEDS = {"value_networks": ("retrieval", "has_retrieval"), "values": ("value_networks", "has_value_network")}


@dataclass(frozen=True)
class Inputs:
    """Where a run's data and first weights come from."""

    data: str
    source_options: dict[str, Any] = field(default_factory=dict)
    features: list[str] = field(default_factory=list)
    init_from: str | None = None


def prepare(
    inputs: Inputs, recipe: Recipe, stages: list[StageName], processes: Processes
) -> tuple[DHPVModel, Workbench, dict[str, str | None]]:
    """The first model, the workbench, and the fingerprints of the data and the checkpoint that they came from."""
    model, processor = _load_checkpoint(inputs.init_from, inputs.features) if inputs.init_from else (None, None)
    _check_order(stages, model)
    source: RegionEncoder | list[str] = inputs.features or (
        processor.region_encoder if processor else RegionEncoder(**dict(recipe.regions))
    )
    downloads = False if inputs.features else ["train", "validation"]
    with processes.accelerator.local_main_process_first():
        dataset = load_paragraphs(inputs.data, download_photos=downloads, **inputs.source_options)
    limits = recipe.data
    train = _load_split(pick_split(dataset, "train"), "train", limits.max_train_photos, source, processes)
    validation = _load_split(
        pick_split(dataset, "validation"), "validation", limits.max_validation_photos, source, processes
    )
    if len(train.regions) < 2:
        raise ValueError(f"{inputs.data}: training needs two photos or more")
    fingerprints = {"data": train.fingerprint + validation.fingerprint, "init_from": _digest(model) if model else None}

    text = [paragraph for references in train.references for paragraph in references]
    torch.manual_seed(recipe.seed)
    if model is None or processor is None:
        settings = source.settings if isinstance(source, RegionEncoder) else None
        processor = DHPVProcessor.from_paragraphs(text, settings, limits.min_word_count, limits.max_vocabulary)
    elif model.config.region_size != train.regions.feature_size:
        raise ValueError(
            f"{inputs.init_from} takes regions of {model.config.region_size} numbers, not {train.regions.feature_size}"
        )
    elif "pretrain" in stages:
        processor = processor.with_words_from(text, limits.min_word_count)
        logger.info("The vocabulary grows by %d words", len(processor.tokens) - model.config.vocab_size)
        model = with_vocabulary(model, processor)

    examples = Examples(train, processor, limits)
    model = model or new_model(recipe.model, processor, examples)
    model.generation_config = generation_config(recipe.generation, examples.ids, processor.punctuation_ids)
    bench = Workbench(recipe, processor, examples, Examples(validation, processor, limits), processes)
    return model, bench, fingerprints


def _load_checkpoint(name: str, features: list[str]) -> tuple[DHPVModel, DHPVProcessor]:
    model = DHPVModel.from_pretrained(name, dtype=torch.float32, use_safetensors=True)
    processor = DHPVProcessor.from_pretrained(name)
    if (processor.region_settings is None) != bool(features):
        trained_on = "photos: leave out --features" if features else "imported features: pass --features"
        raise ValueError(f"{name} was trained on {trained_on}")
    return model, processor


def _check_order(stages: list[StageName], model: DHPVModel | None) -> None:
    if model is None and "pretrain" not in stages:
        raise ValueError(f"{stages[0]} needs a trained policy: add pretrain to --stages, or pass --init_from")
    for stage, (earlier, flag) in NEEDS.items():
        if stage in stages and earlier not in stages and not (model and getattr(model.config, flag)):
            raise ValueError(f"{stage} needs the {earlier} stage before it, or a checkpoint that has been through it")


def _load_split(
    dataset: Dataset, name: str, max_photos: int | None, source: RegionEncoder | list[str], processes: Processes
) -> Split:
    corpus = list(dataset["references"])
    if max_photos and isinstance(source, RegionEncoder):
        with_photo = DatasetPhotos(dataset).rows
        without = sorted(set(range(len(dataset))) - set(with_photo))
        dataset = dataset.select(sorted(with_photo[:max_photos] + without[:max_photos]))
    regions = region_features(
        dataset,
        source,
        device=processes.device,
        rank=processes.rank,
        world_size=processes.count,
        barrier=processes.wait,
    )
    if not len(regions):
        raise ValueError(f"no row of the {name} split has a photo or imported features")
    regions = replace(regions, rows=regions.rows[:max_photos], digests=regions.digests[:max_photos])
    return Split(name, list(dataset["references"]), regions, corpus)


def _digest(model: DHPVModel) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()[:16]
