"""The sizes and switches of a DHPV model."""

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

FORMAT_VERSION = 2


@strict
class DHPVConfig(PreTrainedConfig):
    """The defaults are the paper's architecture.

    Args:
        vocab_size: Number of tokens. Ids 0 to 3 are padding, sentence start, unknown word and full stop.
        region_size: Numbers in one region's features.
        hidden_size: Units of the attention, Manager and Worker LSTMs, and of a topic.
        embedding_size: Numbers in a word's embedding.
        attention_size: Units of the Manager's attention (Eq. 1).
        word_attention_heads: Heads with which the Worker looks at the regions for each word; 0 for none.
        coverage: Whether the Worker learns to favour or avoid the words that it has already written.
        value_size: Units of the value and retrieval networks.
        has_value_network: Whether the checkpoint holds the value networks (Eq. 7-10).
        has_retrieval: Whether the checkpoint holds the retrieval model (Eq. 15).
        dropout: Dropout on embeddings, topics and LSTM outputs.
        region_dropout: Share of a photo's feature channels that training drops, in all its regions alike.
        stop_loss_weight: λs of Eq. 17; λw is 1.
        punctuation_ids: Tokens that are not counted as words and cannot open a sentence.
        topics: Whether the Manager's topics reach the Worker. Without them, the Manager only ends the paragraph.
        has_confidence: Whether the value networks read the Worker's states, and give each sentence's chance to be true.
        worker_model: The Hub id or folder of the pretrained Worker's base, or None for the LSTM. The rest describe it.
        worker_revision: Its commit.
        worker_layers: Its decoder's number of blocks.
        worker_shapes: The outputs and inputs of each linear layer in a block.
        lora_rank: The rank of their adapters.
        prompt_ids: The base's ids before the image tokens and after them.
        dot_id: The base's id of ".".
        processor_fingerprint: Identifies the vocabulary and region features that the model was trained with.
        format_version: Version of the checkpoint's layout.
    """

    model_type = "dhpv"

    vocab_size: int = 4096
    region_size: int = 4096
    hidden_size: int = 512
    embedding_size: int = 512
    attention_size: int = 512
    word_attention_heads: int = 0
    coverage: bool = False
    value_size: int = 512
    has_value_network: bool = False
    has_retrieval: bool = False
    dropout: float | int = 0.0
    region_dropout: float | int = 0.0
    stop_loss_weight: float | int = 5.0
    tie_word_embeddings: bool = False
    punctuation_ids: list[int] | tuple[int, ...] = ()
    topics: bool = True
    has_confidence: bool = False
    worker_model: str | None = None
    worker_revision: str | None = None
    worker_layers: int = 0
    worker_shapes: dict[str, list[int]] | None = None
    lora_rank: int = 16
    prompt_ids: list[list[int]] | tuple[list[int], ...] = ()
    dot_id: int = 0
    processor_fingerprint: int | None = None
    format_version: int = FORMAT_VERSION

    def name_saved_code(self) -> None:
        """Point the Auto classes and `pipeline` at the code that is saved with the weights."""
        self.format_version = FORMAT_VERSION  # format 1 lacks only fields whose defaults describe it
        model_class = "modeling_dhpv.DHPVModel"
        self.auto_map = {
            "AutoConfig": "configuration_dhpv.DHPVConfig",
            "AutoModel": model_class,
            "AutoModelForImageTextToText": model_class,
        }
        self.custom_pipelines = {"image-to-text": {"impl": "pipeline_dhpv.DHPVPipeline", "pt": ["AutoModel"]}}

    def validate_format_version(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"format_version is {self.format_version}, but this dhpv reads up to {FORMAT_VERSION}: upgrade dhpv"
            )

    def validate_sizes(self) -> None:
        for name in (
            "vocab_size",
            "region_size",
            "hidden_size",
            "embedding_size",
            "attention_size",
            "value_size",
            "lora_rank",
        ):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        if self.word_attention_heads < 0 or self.hidden_size % (self.word_attention_heads or 1):
            raise ValueError(f"word_attention_heads must be 0 or divide hidden_size ({self.hidden_size})")

    def validate_worker(self) -> None:
        if self.worker_model and not (self.worker_layers and self.worker_shapes and len(self.prompt_ids) == 2):
            raise ValueError(
                "worker_model needs worker_layers, worker_shapes and prompt_ids: "
                "train with --set model.worker_model=ID, which reads them from the base"
            )

    def validate_dropout_rates(self) -> None:
        for name in ("dropout", "region_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {getattr(self, name)}")


DHPVConfig.register_for_auto_class("AutoConfig")
