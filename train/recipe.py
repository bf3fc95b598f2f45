"""Recipes: every setting of a run, checked before any work."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dhpv.scoring.slips import Slips

StageName = Literal["pretrain", "rewards", "retrieval", "value_networks", "values"]
STAGES: tuple[StageName, ...] = get_args(StageName)
Half = Literal["manager", "worker", "both"]
BUILT_IN_METRICS = ("cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l")
BUILT_IN_REWARDS = ("truth", *BUILT_IN_METRICS, *Slips._fields)
PolicyMeasure = Literal["objective", "last", "cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l"]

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
    worker_model: str | None
    worker_revision: str | None
    prompt: str
    lora_rank: Count
    topics: bool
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
    max_sentences: Count | Literal["typical"]
    max_sentence_words: Count
    trigram_penalty: NotNegative
    opening_trigram_penalty: NotNegative | None
    repeat_penalty: NotNegative
    num_beams: Count


class StageSettings(Settings):
    epochs: Positive
    max_steps: Count | None
    batch_size: Count
    photos_per_pass: Count | None
    text_only: NotNegative
    optimizer: Literal["adamw", "sgd"]
    learning_rate: Positive
    schedule: Literal["linear", "stepped"]
    weight_decay: NotNegative
    max_gradient_norm: Positive | None
    dropout: Share
    region_dropout: Share
    validations: Count
    select_by: PolicyMeasure
    patience: Count | None


class PretrainSettings(StageSettings):
    photo_epochs: NotNegative
    stop_loss_weight: NotNegative
    new_word_rate: Positive | None


class ValueNetworkSettings(StageSettings):
    select_by: Literal["objective", "last"]
    target: Literal["judge", "retrieval"]
    photos: Count | None
    sentences: Count | None
    min_confidence: Annotated[float, Field(ge=0, le=1)]


class RetrievalSettings(StageSettings):
    select_by: Literal["objective", "last"]
    negatives: Literal["least_similar", "random", "most_similar"]
    margin: Positive


class PolicyGradientSettings(StageSettings):
    turns: dict[Half, Any]
    steps_per_turn: Count
    greedy: bool
    samples: Count
    temperature: Positive
    sentences: Count | None
    stop_weight: NotNegative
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
    false_cost: NotNegative
    length_sigma: Positive | None
    rollouts: Count
    rollout_chunk: Count
    word_target: Literal["sentence", "closest", "paragraph"]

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
        if "truth" in self.metric and self.text_only:
            raise ValueError("the truth reward needs each paragraph's photo, so text_only must be 0")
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
    judge: str
    generation: GenerationSettings
    pretrain: PretrainSettings
    rewards: RewardSettings
    retrieval: RetrievalSettings
    value_networks: ValueNetworkSettings
    values: ValueSettings

    def needs_paragraphs(self, stage: StageName) -> bool:
        """Whether the stage can do nothing with a photo that has no reference."""
        settings = getattr(self, stage)
        if isinstance(settings, ValueNetworkSettings):
            return settings.target == "retrieval"
        if not isinstance(settings, PolicyGradientSettings):
            return True
        compares = isinstance(settings, RewardSettings) and set(settings.metric) <= set(BUILT_IN_REWARDS) - {"truth"}
        return (
            compares or settings.select_by in BUILT_IN_METRICS or settings.cross_entropy_weight + settings.text_only > 0
        )

    def uses_judge(self, stages: Sequence[StageName]) -> bool:
        in_rewards = "rewards" in stages and "truth" in self.rewards.metric
        return in_rewards or ("value_networks" in stages and self.value_networks.target == "judge")
