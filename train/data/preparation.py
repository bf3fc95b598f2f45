"""From a data source, and perhaps a checkpoint, to all that the first stage needs."""

import hashlib
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from datasets import Dataset, DatasetDict

from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.feature_cache import DatasetPhotos, region_features
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.regions import TOKENS, RegionEncoder
from dhpv.processing.sources.paragraphs import load_paragraphs
from dhpv.processing.sources.splits import pick_split
from dhpv.scoring.judge import judge_revision
from dhpv.train.credit.metric import UserMetric, load_user_metrics
from dhpv.train.recipe import Recipe, StageName
from dhpv.train.run.models import new_model, with_vocabulary
from dhpv.train.run.networks import check_order
from dhpv.train.run.processes import Processes
from dhpv.train.stages.workbench import Workbench

from .decoding_defaults import generation_config
from .examples import Examples, Split, differ

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """Where a run's data and first weights come from."""

    data: str | os.PathLike[str] | DatasetDict
    source_options: dict[str, Any] = field(default_factory=dict)
    features: list[str] = field(default_factory=list)
    init_from: str | None = None
    rewards: Mapping[str, UserMetric] = field(default_factory=dict)  # functions, under their names in the recipe

    @property
    def name(self) -> str:
        return "custom" if isinstance(self.data, DatasetDict) else os.fspath(self.data)


def prepare(
    inputs: Inputs, recipe: Recipe, stages: list[StageName], processes: Processes
) -> tuple[DHPVModel, Workbench, dict[str, str | None]]:
    """The first model, the workbench, and the fingerprints of the data and the checkpoint that they came from."""
    user_metrics = load_user_metrics(recipe.rewards.metric if "rewards" in stages else {}, inputs.rewards)
    model, processor = _load_checkpoint(inputs.init_from, inputs.features) if inputs.init_from else (None, None)
    check_order(stages, recipe, model)
    if processor is None and recipe.model.worker_model:
        processor = DHPVProcessor.from_worker_model(recipe.model.worker_model, recipe.model.worker_revision)
    source: RegionEncoder | list[str] = inputs.features or (
        processor.region_encoder if processor else RegionEncoder(**dict(recipe.regions))
    )
    judge = RegionEncoder(recipe.judge, judge_revision(recipe.judge), TOKENS) if recipe.uses_judge(stages) else None
    needy = [name for name in stages if recipe.needs_paragraphs(name)]
    downloads = False if inputs.features and not judge else ["train", "validation"]
    with processes.accelerator.local_main_process_first():
        dataset = load_paragraphs(
            inputs.data, download_photos=downloads, bare_photos=not needy, **inputs.source_options
        )
    limits = recipe.data
    train, validation = (
        _load_split(pick_split(dataset, name), name, limit, source, judge, processes)
        for name, limit in (("train", limits.max_train_photos), ("validation", limits.max_validation_photos))
    )
    if len(train.regions) < 2:
        raise ValueError(f"{inputs.name}: training needs two photos or more")
    fingerprints = {"data": train.fingerprint + validation.fingerprint, "init_from": digest(model) if model else None}

    text = [paragraph for references in train.references for paragraph in references]
    known_tokens = model.config.vocab_size if model else 0
    torch.manual_seed(recipe.seed)
    if processor is None:
        settings = source.settings if isinstance(source, RegionEncoder) else None
        processor = DHPVProcessor.from_paragraphs(text, settings, limits.min_word_count, limits.max_vocabulary)
    elif model and model.config.region_size != train.regions.feature_size:
        raise ValueError(
            f"{inputs.init_from} takes regions of {model.config.region_size} numbers, not {train.regions.feature_size}"
        )
    elif model and "pretrain" in stages and not processor.subwords:
        processor = processor.with_words_from(text, limits.min_word_count)
        logger.info("The vocabulary grows by %d words", len(processor.tokens) - model.config.vocab_size)
        model = with_vocabulary(model, processor)

    examples, held_out = Examples(train, processor, limits), Examples(validation, processor, limits)
    for part in (examples, held_out):
        if not len(part.with_photo) and needy:
            raise ValueError(
                f"no photo of the {part.split.name} split has a paragraph with a word in it, which {needy[0]} needs"
            )
    if needy and not (differ(validation.references) or differ(train.corpus)):
        raise ValueError(f"{inputs.name}: every training photo has the same text, {text[0]!r:.60}: check text_column")
    model = model or new_model(recipe.model, processor, examples)
    model.generation_config = generation_config(
        recipe.generation, examples.ids, processor.punctuation_ids, model.generation_config
    )
    return model, Workbench(recipe, processor, examples, held_out, processes, user_metrics, known_tokens), fingerprints


def _load_checkpoint(name: str, features: list[str]) -> tuple[DHPVModel, DHPVProcessor]:
    model = DHPVModel.from_pretrained(name, dtype=torch.float32, use_safetensors=True)
    processor = DHPVProcessor.from_pretrained(name)
    if (processor.region_settings is None) != bool(features):
        trained_on = "photos: leave out --features" if features else "imported features: pass --features"
        raise ValueError(f"{name} was trained on {trained_on}")
    return model, processor


def _load_split(
    dataset: Dataset,
    name: str,
    max_photos: int | None,
    source: RegionEncoder | list[str],
    judge: RegionEncoder | None,
    processes: Processes,
) -> Split:
    corpus = [references for references in dataset["references"] if references]
    if max_photos and isinstance(source, RegionEncoder):
        with_photo = DatasetPhotos(dataset).rows
        without = sorted(set(range(len(dataset))) - set(with_photo))
        dataset = dataset.select(sorted(with_photo[:max_photos] + without[:max_photos]))
    features = partial(
        region_features,
        dataset,
        device=processes.device,
        rank=processes.rank,
        world_size=processes.count,
        barrier=processes.wait,
    )
    regions = features(source)
    if not len(regions):
        raise ValueError(f"no row of the {name} split has a photo or imported features")
    judged = None
    if judge:
        sees_the_same = isinstance(source, RegionEncoder) and source.settings == judge.settings
        judged = regions if sees_the_same else features(judge)
    regions = replace(regions, rows=regions.rows[:max_photos], digests=regions.digests[:max_photos])
    if judged is not None and (unseen := set(regions.rows) - set(judged.rows)):
        raise ValueError(f"the judge needs photos, and image {dataset[min(unseen)]['image_id']} of {name} has none")
    photos = DatasetPhotos(dataset) if isinstance(source, RegionEncoder) else None
    return Split(name, list(dataset["references"]), regions, corpus, list(dataset["image_id"]), photos, judged)


def digest(model: DHPVModel) -> str:
    weights = hashlib.sha256()
    for tensor in model.state_dict().values():
        weights.update(tensor.contiguous().numpy().data)
    return weights.hexdigest()[:16]
