"""Score paragraphs in the COCO results format against their references."""

import argparse
import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dhpv import scoring
from dhpv.processing.sources.file_contents import is_json_lines, parse_json_lines, read_json
from dhpv.processing.sources.ids import match_results
from dhpv.processing.sources.options import SourceOptions, add_source_arguments, source_options
from dhpv.processing.sources.records import Record, as_name
from dhpv.processing.sources.splits import assign_splits
from dhpv.scoring.inputs import DEFAULT_METRICS, MAX_TEXT_CHARACTERS, METRICS

from .tables import format_report

if TYPE_CHECKING:
    from dhpv.scoring import ImageScores

logger = logging.getLogger(__name__)

Captions = dict[str, str]  # by image id
Splits = dict[str, list[Record]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help='a JSON or JSON Lines file of [{"image_id": ..., "caption": ...}]')
    parser.add_argument(
        "--references", required=True, metavar="SOURCE", help="the dataset, in any format that training reads"
    )
    parser.add_argument(
        "--metrics",
        default=",".join(DEFAULT_METRICS),
        help=f"any of {','.join(METRICS)}; METEOR needs Java (default: %(default)s)",
    )
    parser.add_argument(
        "--corpus",
        default="split",
        metavar="split|scored|SOURCE",
        help="where CIDEr-D's document frequencies come from: each image's whole split (the default), the scored "
        "images alone as in pycocoevalcap, or all of another dataset",
    )
    parser.add_argument(
        "--against", type=Path, metavar="RESULTS", help="compare with another system, on the images that both cover"
    )
    parser.add_argument(
        "--match", choices=["id", "name"], help="whether results name images by id or by file name, if both would fit"
    )
    parser.add_argument("--per_image", "--per-image", action="store_true", help="add each image's scores")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores on pycocoevalcap's scale")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from dhpv.scoring.scores import runnable_metrics

    metrics = runnable_metrics(arguments.metrics)
    paths = [path for path in (arguments.results, arguments.against) if path]
    results = [read_results(path) for path in paths]
    if Path(arguments.references).resolve() in map(Path.resolve, paths):
        raise ValueError(f"{arguments.references}: results cannot be their own references")
    splits = _read_splits(arguments.references, source_options(arguments))
    everything = [record for records in splits.values() for record in records]
    systems = []
    for path, (captions, file_names) in zip(paths, results, strict=True):
        id_of = match_results(file_names, everything, str(path), arguments.match)
        systems.append({id_of[key]: caption for key, caption in captions.items()})
    shared = set(systems[0]).intersection(*systems[1:])
    if not shared:
        raise ValueError(f"{paths[0]} and {paths[1]} have no image in common")
    splits = _with_drawn_validation(splits, systems[0].keys())

    # Sorted, so that the intervals depend on neither file's order.
    scored = {
        name: sorted(members, key=lambda record: record.image_id)
        for name, records in splits.items()
        if (members := [record for record in records if record.image_id in shared])
    }
    ids = [record.image_id for records in scored.values() for record in records]
    scores = _score_systems(systems, scored, _corpora(arguments.corpus, scored, splits), metrics)

    descriptions = [
        _describe(path, captions, ids, system_scores, arguments.per_image)
        for path, captions, system_scores in zip(paths, systems, scores, strict=True)
    ]
    report = {
        "split": "+".join(scored),
        "images": len(ids),
        "splits": {name: {"scored": len(records), "total": len(splits[name])} for name, records in scored.items()},
        "corpus": arguments.corpus,
        **descriptions[0],
    }
    if arguments.against:
        report["against"] = descriptions[1]
        report["difference"] = {key: report[key] - other for key, other in scores[1].overall().items()}
        report["difference"]["intervals"] = scores[0].intervals(against=scores[1]) if len(ids) > 1 else {}
    print(json.dumps(report, indent=2) if arguments.json else format_report(report))
    return 0


def read_results(path: Path) -> tuple[Captions, dict[str, str]]:
    """Each result's caption, and its file name or an empty string, by the id that it gives."""
    if is_json_lines(path):
        rows = list(parse_json_lines(path))
    elif isinstance(content := read_json(path), list):
        rows = [(f"{path}, entry {number}", row) for number, row in enumerate(content, start=1)]
    else:
        raise ValueError(f'{path}: results should be a list of {{"image_id": ..., "caption": ...}}')
    if not rows:
        raise ValueError(f"{path}: there are no results in it")
    captions: Captions = {}
    file_names = {}
    for where, row in rows:
        fields = {key.strip().casefold(): value for key, value in row.items()} if isinstance(row, dict) else {}
        image_id, caption = as_name(fields.get("image_id"), where), fields.get("caption")
        if not image_id:
            raise ValueError(f'{where}: it has no "image_id"')
        if not isinstance(caption, str):
            raise ValueError(f'{where}: its "caption" should be text, not {json.dumps(caption):.60}')
        if len(caption) > MAX_TEXT_CHARACTERS:
            raise ValueError(f"{where}: its caption is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
        if image_id in captions:
            raise ValueError(f"{where}: duplicate image id {image_id!r}; each image takes one caption")
        captions[image_id], file_names[image_id] = caption, as_name(fields.get("file_name"), where)
    if blank := [image_id for image_id, caption in captions.items() if not caption.strip()]:
        logger.warning("%s: empty captions, which score 0: %s (first: image %s)", path, len(blank), blank[0])
    return captions, file_names


def _read_splits(source: str, options: dict[str, Any]) -> Splits:
    """The source's own splits."""
    from dhpv.processing.sources.paragraphs import read_paragraphs

    return read_paragraphs(source, download_photos=False, validation_share=0, **options)


def _with_drawn_validation(splits: Splits, ids: Collection[str]) -> Splits:
    """Training draws a validation split for a source without one. It counts here if the results are exactly of it."""
    if "validation" in splits or "train" not in splits:
        return splits
    drawn = assign_splits(splits["train"], SourceOptions.validation_share, SourceOptions.seed).get("validation", [])
    everything = {record.image_id for record in drawn}
    with_photos = {record.image_id for record in drawn if record.photo}
    return {"validation": drawn} if set(ids) in (everything, with_photos) else splits


def _corpora(choice: str, scored: Splits, splits: Splits) -> dict[str, list[list[str]]]:
    """The corpus for each split's images."""
    if choice == "split":
        return {name: [record.references for record in splits[name]] for name in scored}
    pooled = scored if choice == "scored" else _read_splits(choice, {})
    corpus = [record.references for records in pooled.values() for record in records]
    return dict.fromkeys(scored, corpus)


def _score_systems(
    systems: list[Captions], scored: Splits, corpora: dict[str, list[list[str]]], metrics: list[str]
) -> list["ImageScores"]:
    """The systems take turns in one list, so that they share the corpus's preparation and METEOR's start."""
    together = scoring.ImageScores.joined(
        [
            scoring.score_images(
                [captions[record.image_id] for record in records for captions in systems],
                [record.references for record in records for _ in systems],
                metrics,
                corpora[name],
            )
            for name, records in scored.items()
        ]
    )
    return [together[turn :: len(systems)] for turn in range(len(systems))]


def _describe(path: Path, captions: Captions, ids: list[str], scores: "ImageScores", per_image: bool) -> dict[str, Any]:
    description = {
        "results": str(path),
        "left_out": len(captions) - len(ids),
        **scores.overall(),
        "intervals": scores.intervals() if len(ids) > 1 else {},
        **scoring.text_statistics(captions[image_id] for image_id in ids),
    }
    if per_image:
        columns = scores.per_image()
        description["per_image"] = {
            image_id: {key: float(values[row]) for key, values in columns.items()} for row, image_id in enumerate(ids)
        }
    return description
