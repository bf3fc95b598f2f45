"""Recipes: every setting of a run, read from YAML and checked before any work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from dhpv import hub_configs
from dhpv.scoring.slips import Slips

RECIPES = Path(hub_configs.__file__).parent / "recipes"

StageName = Literal["pretrain", "rewards", "retrieval", "value_networks", "values"]
STAGES: tuple[StageName, ...] = get_args(StageName)
Half = Literal["manager", "worker", "both"]
BUILT_IN_METRICS = ("cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l")
BUILT_IN_REWARDS = (*BUILT_IN_METRICS, *Slips._fields)

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """hub_configs/recipes/default.yaml gives every key its default and says what it means."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataSettings(Settings):
    max_train_photos: Annotated[int, Field(ge=2)] | None
    max_validation_photos: Count | None
    min_word_count: Count
    max_vocabulary: Annotated[int, Field(ge=5)] | None
    max_sentences: Count
    max_sentence_words: Count


class RegionSettings(Settings):
    encoder: str
    revision: str | None
    boxes: str
    boxes_revision: str | None
    image_size: Count | None
    detector_size: Count


class ModelSettings(Settings):
    hidden_size: Count
    embedding_size: Count
    attention_size: Count
    word_attention_heads: Whole
    coverage: bool
    tie_word_embeddings: bool

    @model_validator(mode="after")
    def _heads_divide_the_size(self) -> Self:
        if self.hidden_size % (self.word_attention_heads or 1):
            raise ValueError("word_attention_heads must be 0 or divide hidden_size")
        return self


class GenerationSettings(Settings):
    min_words: Whole | Literal["typical"]
    target_words: Whole | Literal["typical"] | None
    max_sentences: Count
    max_sentence_words: Count
    trigram_penalty: NotNegative
    opening_trigram_penalty: NotNegative | None
    repeat_penalty: NotNegative
    num_beams: Count


class StageSettings(Settings):
    epochs: Positive
    batch_size: Count
    text_only: NotNegative
    optimizer: Literal["adamw", "sgd"]
    learning_rate: Positive
    schedule: Literal["linear", "stepped"]
    weight_decay: NotNegative
    max_gradient_norm: Positive | None
    dropout: Share
    region_dropout: Share
    validations: Count


class PretrainSettings(StageSettings):
    photo_epochs: NotNegative
    stop_loss_weight: NotNegative


class RetrievalSettings(StageSettings):
    negatives: Literal["least_similar", "random", "most_similar"]
    margin: Positive


class PolicyGradientSettings(StageSettings):
    turns: dict[Half, Any]
    steps_per_turn: Count
    greedy: bool
    samples: Count
    temperature: Positive
    cross_entropy_weight: NotNegative

    @model_validator(mode="after")
    def _turns_have_their_samples(self) -> Self:
        credits = set(self.turns.values())
        if not credits:
            raise ValueError("turns must name at least one half")
        if self.greedy and "paragraph" in credits:
            raise ValueError("turns with the paragraph credit need greedy: false")
        if self.samples < 2 and credits & {"paragraph", "rewrite"}:
            raise ValueError("samples must be 2 or more for the paragraph and rewrite credits")
        return self


class RewardSettings(PolicyGradientSettings):
    turns: dict[Half, Literal["sentence", "word", "rewrite", "paragraph"]]
    metric: Annotated[dict[str, NotNegative], Field(min_length=1)]
    length_sigma: Positive | None
    rollouts: Count
    rollout_chunk: Count
    word_target: Literal["sentence", "paragraph"]

    @model_validator(mode="before")
    @classmethod
    def _one_metric_needs_no_weight(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("metric"), str):
            return values | {"metric": {values["metric"]: 1}}
        return values

    @model_validator(mode="after")
    def _metrics_exist(self) -> Self:
        for name in self.metric:
            if name not in BUILT_IN_REWARDS and ":" not in name:
                raise ValueError(f"metric {name!r} is none of {', '.join(BUILT_IN_REWARDS)} and no FILE.py:FUNCTION")
        return self


class ValueSettings(PolicyGradientSettings):
    turns: dict[Half, Literal["sentence_value", "word_value"]]
    differences: bool


class Recipe(Settings):
    seed: Whole
    stages: Annotated[list[StageName], Field(min_length=1)]
    data: DataSettings
    regions: RegionSettings
    model: ModelSettings
    value_size: Count
    generation: GenerationSettings
    pretrain: PretrainSettings
    rewards: RewardSettings
    retrieval: RetrievalSettings
    value_networks: StageSettings
    values: ValueSettings


def load_recipe(
    source: str = "default", overrides: Sequence[str] = (), earlier_defaults: dict[str, Any] | None = None
) -> Recipe:
    """A built-in recipe's name or a YAML file, under `overrides` such as "pretrain.epochs=3".

    `earlier_defaults` take the place of default.yaml's values, for a run that began under them.
    """
    settings = _read(source, earlier_defaults or {})
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {override!r}")
        section, dot, name = key.strip().partition(".")
        value = _parse(text, f"--set {key}")
        settings = _merge(settings, {section: {name: value} if dot else value})
    try:
        return Recipe.model_validate(settings)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: "
            + ("there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        )
        raise ValueError(f"recipe {source}: {'; '.join(problems)}") from None


def _read(source: str, earlier_defaults: dict[str, Any], below: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe holds only what differs from its `base`."""
    built_in = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    path = built_in.get(source) or (below[-1].parent / source if below else Path(source)).resolve()
    if not path.is_file():
        raise ValueError(f"recipe {source} is no file and none of {', '.join(built_in)}")
    if path in below:
        raise ValueError(f"recipe {source} is its own base")
    settings = _parse(path.read_bytes(), f"recipe {source}") or {}
    if not isinstance(settings, dict):
        raise ValueError(f"recipe {source} must hold keys and their values")
    if source == "default":
        return _merge(settings, earlier_defaults)
    return _merge(_read(str(settings.pop("base", "default")), earlier_defaults, (*below, path)), settings)


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML's own loader lets a second `pretrain:` section replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{name}: {' '.join(str(error).split())}") from None


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key. A key's value, even a mapping such as `turns`, is replaced whole."""
    return base | {
        name: base[name] | value if isinstance(value, dict) and isinstance(base.get(name), dict) else value
        for name, value in changes.items()
    }
