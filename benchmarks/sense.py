"""What caption metrics do not see: slips, fluency by GPT-2, and fit to the photo by a model unused in training.

    python benchmarks/sense.py --data FOLDER/stanford ours.json theirs.json

Each system is measured on the photos that all of them cover.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoModelForCausalLM, AutoProcessor, AutoTokenizer

from dhpv.cli.score.results import read_results
from dhpv.devices import present_device
from dhpv.processing.photos import read_photo
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.processing.text import join_tokens, split_sentences
from dhpv.scoring.slips import Slips, count_slips
from dhpv.scoring.variety import text_statistics

LANGUAGE_MODEL = "openai-community/gpt2"
MATCHING_MODEL = "google/siglip-base-patch16-224"
BATCH = 16
DEVICE = present_device()


def typeset(text: str) -> str:
    """The same capitals and spacing for every system, so that GPT-2 judges only the words."""
    return join_tokens(token for sentence in split_sentences(text.lower()) for token in (*sentence, "."))


def batches(items: list) -> list[list]:
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]


def perplexities(systems: list[list[str]]) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL).to(DEVICE)
    results = []
    for texts in systems:
        encoded = [tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids.to(DEVICE) for text in texts]
        loss = sum(model(ids, labels=ids).loss * (ids.shape[1] - 1) for ids in encoded)
        results.append(float((loss / sum(ids.shape[1] - 1 for ids in encoded)).exp()))
    return results


def photo_ranks(photos: list[str], systems: list[list[str]]) -> list[Tensor]:
    """For each paragraph, how many other photos match it better than its own. The model reads 64 tokens."""
    processor = AutoProcessor.from_pretrained(MATCHING_MODEL)
    model = AutoModel.from_pretrained(MATCHING_MODEL).to(DEVICE)
    inputs = (
        processor(images=[read_photo(photo) for photo in batch], return_tensors="pt") for batch in batches(photos)
    )
    seen = functional.normalize(torch.cat([model.vision_model(**batch.to(DEVICE)).pooler_output for batch in inputs]))
    ranks = []
    for texts in systems:
        inputs = (
            processor(text=batch, padding="max_length", truncation=True, return_tensors="pt")
            for batch in batches(texts)
        )
        match = torch.cat([model.text_model(**batch.to(DEVICE)).pooler_output for batch in inputs]) @ seen.T
        ranks.append((match > match.diagonal()[:, None]).sum(1))
    return ranks


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("results", nargs="+", type=Path)
    arguments = parser.parse_args()

    results = [read_results(path)[0] for path in arguments.results]
    records = [record for split in read_paragraphs(arguments.data, download_photos=False).values() for record in split]
    records = [record for record in records if record.photo and all(record.image_id in result for result in results)]
    systems = [[typeset(result[record.image_id]) for record in records] for result in results]
    ranks = photo_ranks([record.photo for record in records], systems)

    columns = [
        "system",
        "repeated trigrams",
        "GPT-2 perplexity",
        f"own photo first of {len(records)}",
        "in the first 5",
    ]
    columns += [f"with {name}" for name in Slips._fields]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for path, texts, perplexity, rank in zip(arguments.results, systems, perplexities(systems), ranks, strict=True):
        repeated = text_statistics(texts)["repeated_trigrams"]
        first, top_five = ((rank < count).float().mean() for count in (1, 5))
        slips = torch.tensor([count_slips(text) for text in texts]).bool().float().mean(0)
        shares = " | ".join(f"{share:.1%}" for share in (first, top_five, *slips))
        print(f"| {path.stem} | {repeated:.1%} | {perplexity:.2f} | {shares} |")


if __name__ == "__main__":
    main()
