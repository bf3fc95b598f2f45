"""`dhpv score`: paragraphs from files of results or from a model, against references, objects or photos."""

import argparse
import json
from pathlib import Path

from dhpv.cli.describe.options import add_model_arguments, decoding_options, positive_integer
from dhpv.processing.sources.options import add_source_arguments, source_options
from dhpv.scoring.inputs import DEFAULT_METRICS, METRICS

from .tables import format_report

ALL_METRICS = (*METRICS, "chair", "grounding", "slips")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "results",
        nargs="*",
        type=Path,
        help='a JSON or JSON Lines file of [{"image_id": ..., "caption": ...}]; several give their mean and spread',
    )
    add("--references", metavar="SOURCE", help="the dataset, in any format that training reads")
    add("--objects", metavar="FILE", type=Path, help="COCO's instance annotations, for chair")
    add("--photos", metavar="FOLDER", type=Path, help="for grounding (default: the photos of --references)")
    add(
        "--metrics",
        help=f"any of {','.join(ALL_METRICS)}; METEOR needs Java (default: {','.join(DEFAULT_METRICS)} with "
        "--references, chair with --objects, and grounding with --photos or --judge)",
    )
    add("--judge", help="the Hub id or folder of another image-text model for grounding")
    add(
        "--corpus",
        default="split",
        metavar="split|scored|SOURCE",
        help="where CIDEr-D's document frequencies come from: each image's whole split (the default), the scored "
        "images alone as in pycocoevalcap, or all of another dataset",
    )
    add("--against", type=Path, metavar="RESULTS", help="compare with another system, on the images that both cover")
    add("--match", choices=["id", "name"], help="whether results name images by id or by file name, if both would fit")
    add("--per_image", "--per-image", action="store_true", help="add each image's scores")
    add("--json", action="store_true", help="print JSON, with scores on pycocoevalcap's scale")

    add = parser.add_argument_group("with --model, which writes the paragraphs in place of results").add_argument
    add("--split", help="the split of --references: train, validation or test (default: test)")
    add("--features", metavar="PATH", nargs="+", help="feature files, for a model trained on imported features")
    add("--batch_size", "--batch-size", metavar="N", type=positive_integer, help="as in dhpv describe")
    add_model_arguments(parser, default_help="in place of results")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from .images import select_images
    from .metrics import Scorer
    from .report import build_report
    from .systems import System, Writer

    metrics = _metrics(arguments)
    _check(arguments)
    runs = [System.from_file(path, arguments.match) for path in arguments.results]
    against = [System.from_file(arguments.against, arguments.match)] if arguments.against else []
    writer = Writer(arguments) if arguments.model else None
    systems = [*([writer.system] if writer else runs), *against]

    # All that can be refused is, before a model spends its time.
    selection = select_images(systems, metrics, arguments)
    scorer = Scorer(metrics, selection, arguments)
    if writer:
        writer.describe({image.image_id for image in selection.images})
        selection.images = [image for image in selection.images if image.image_id in writer.system.captions]

    report = build_report(systems, scorer.score(systems), selection, arguments)
    print(json.dumps(report, indent=2) if arguments.json else format_report(report))
    return 1 if writer and writer.failures else 0


def _metrics(arguments: argparse.Namespace) -> list[str]:
    """Those that were named, or else those that the inputs are for."""
    from dhpv.scoring.scores import runnable_metrics

    inputs = dict.fromkeys(DEFAULT_METRICS, arguments.references)
    inputs |= {"chair": arguments.objects, "grounding": arguments.photos or arguments.judge}
    implied = [name for name, given in inputs.items() if given]
    if arguments.metrics is None and not implied:
        raise ValueError("give --references, --objects or --photos to score against, or --metrics slips")
    metrics = runnable_metrics(implied if arguments.metrics is None else arguments.metrics, ALL_METRICS)

    if metrics[0] in METRICS and not arguments.references:
        raise ValueError(f"{metrics[0]} needs --references")
    if ("chair" in metrics) != bool(arguments.objects):
        raise ValueError("--metrics chair and --objects, a file such as COCO's instances_val2017.json, need each other")
    if "grounding" in metrics and not (arguments.photos or arguments.references):
        raise ValueError("grounding needs --photos, or --references that have photos")
    photos_to_describe = arguments.model and not arguments.references
    if "grounding" not in metrics and (arguments.judge or (arguments.photos and not photos_to_describe)):
        raise ValueError("--photos and --judge need grounding among --metrics")
    return metrics


def _check(arguments: argparse.Namespace) -> None:
    if bool(arguments.results) == bool(arguments.model):
        raise ValueError("give either files of results, or --model")
    if arguments.model and not (arguments.references or arguments.photos):
        raise ValueError("--model needs --references or --photos to describe")
    for_a_model = arguments.split or arguments.features or arguments.batch_size or arguments.revision
    if not arguments.model and (for_a_model or arguments.ensemble or decoding_options(arguments)):
        raise ValueError(
            "--split, --features, --batch_size, --revision, --ensemble and the flags for decoding need --model"
        )
    for_a_source = arguments.split or arguments.features or arguments.corpus != "split" or source_options(arguments)
    if not arguments.references and for_a_source:
        raise ValueError("--split, --features, --corpus and the flags for reading the data need --references")

    files = [path.resolve() for path in arguments.results]
    if repeated := [path for path in arguments.results if files.count(path.resolve()) > 1]:
        raise ValueError(f"{repeated[0]}: it is given twice, which would shrink the spread")
    files += [arguments.against.resolve()] if arguments.against else []
    if arguments.references and Path(arguments.references).resolve() in files:
        raise ValueError(f"{arguments.references}: results cannot be their own references")
