"""What tables and cards call each score, in the order that they list them."""

SCORE_TITLES = {
    "cider": "CIDEr-D",
    **{f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "chair_s": "CHAIR-s",
    "chair_i": "CHAIR-i",
    "object_recall": "object recall",
    "grounding": "grounding",
    "colour_changes": "colour changes",
    "person_changes": "person changes",
    "reintroductions": "reintroductions",
}
