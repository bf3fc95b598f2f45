"""The flags that choose a model and how it writes, shared by `describe`, `score` and `demo`."""

import argparse
from typing import Any

# Arguments of `generate()`, which checks their values.
DECODING_FLAGS = {
    "min_confidence": (float, "after the first sentence, leave out those whose chance of being true is lower (0 to 1)"),
    "num_beams": (int, "search with this many beams"),
    "num_beam_groups": (int, "divide --num_beams into equal groups that search apart; needs --diversity_penalty"),
    "diversity_penalty": (float, "what a word costs a group for each beam of an earlier group that chose it"),
    "length_penalty": (float, "beams are ranked by their log-probability over their length to this power"),
    "temperature": (float, "when sampling, lower is more cautious"),
    "top_k": (int, "sample among this many likeliest words"),
    "top_p": (float, "sample among the likeliest words that hold this much probability"),
    "trigram_penalty": (float, "taken off a word's logit for each earlier use of the three words that it ends"),
    "repeat_penalty": (float, "taken off a word's logit for each earlier use of it in the same sentence"),
    "repetition_penalty": (float, "as in transformers: above 1, the words already written are less likely"),
    "no_repeat_ngram_size": (int, "never repeat a run of this many tokens"),
    "min_words": (int, "add sentences until there are this many words"),
    "target_words": (int, "the sentence that reaches this many words is the last"),
    "max_sentences": (int, "stop after this many sentences"),
    "num_sentences": (int, "write exactly this many sentences"),
    "num_candidates": (int, "write each sentence this many times and keep the one of highest value"),
    "max_new_tokens": (int, "stop after this many tokens, even inside a sentence"),
}


def add_model_arguments(parser: argparse.ArgumentParser, default_help: str = "default: starter") -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--model", help=f"starter, small, or a checkpoint's folder or Hub id ({default_help})")
    add("--revision", help="the branch, tag or commit of --model on the Hub")
    add(
        "--ensemble",
        metavar="MODEL",
        action="append",
        help="a model with the same vocabulary and regions that writes together with --model; may be repeated",
    )
    add("--device", help="such as cpu, cuda:1 or mps (default: an accelerator other than mps, or else cpu)")

    add = parser.add_argument_group("decoding (default: the settings saved in the checkpoint)").add_argument
    add("--do_sample", "--do-sample", action=argparse.BooleanOptionalAction, help="draw words at random")
    add("--seed", metavar="N", type=int, default=0, help="the seed for sampling (default: 0)")
    for name, (kind, description) in DECODING_FLAGS.items():
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        add(*spellings, type=kind, metavar="N" if kind is int else "X", help=description)


def decoding_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The decoding flags that the user gave."""
    return {name: value for name in ["do_sample", *DECODING_FLAGS] if (value := getattr(arguments, name)) is not None}


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
