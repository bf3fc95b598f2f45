"""`dhpv describe`: a paragraph for each photo, printed or written as COCO results."""

import argparse
import logging
import sys
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from tqdm import tqdm

from dhpv.processing.photos import PHOTO_SUFFIXES, PhotoError, is_url, read_photo
from dhpv.processing.sources.options import add_source_arguments, source_options

from .options import add_model_arguments, decoding_options, positive_integer
from .paragraph import Paragraph
from .picture import draw_picture, picture_name
from .results import ResultsFile, TextsBesidePhotos
from .subjects import Subject, subjects_of_paths, subjects_of_split

if TYPE_CHECKING:
    from dhpv.processing.regions import Regions

    from .describer import Describer

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", nargs="*", metavar="PHOTO_OR_FOLDER_OR_URL", help="folders are searched with those below them")
    add("--data", metavar="SOURCE", help="describe a split of this dataset instead")
    add("--split", help="the split of --data: train, validation or test (default: test)")
    add("--features", metavar="PATH", nargs="+", help="feature files, for a model trained on imported features")
    add(
        "--output",
        metavar="FILE",
        type=Path,
        help="write COCO results to this .json or .jsonl file instead of printing",
    )
    add("--txt", action="store_true", help="write a .txt beside each photo, except where a person has written one")
    add("--picture", metavar="FOLDER", type=Path, help="also draw each photo beside its sentences and their regions")
    add("--confidence", action="store_true", help="also give each sentence's chance of being true")
    add(
        "--batch_size",
        "--batch-size",
        metavar="N",
        type=positive_integer,
        default=16,
        help="how many paragraphs are written at once (default: 16)",
    )
    add("--opening", metavar="TEXT", help="text that every paragraph continues from")
    add_model_arguments(parser)
    add_source_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have a limit of our own
    failures: list[PhotoError] = []
    subjects = find_subjects(arguments, failures)
    results = ResultsFile(arguments.output, arguments.confidence) if arguments.output else None
    texts = TextsBesidePhotos() if arguments.txt else None
    if texts and subjects and not results and not arguments.picture:
        asked, subjects = len(subjects), list(filter(texts.may_write, subjects))
        if len(subjects) < asked:
            logger.warning("photos passed over because a person has written their text: %d", asked - len(subjects))
    if arguments.picture:
        arguments.picture.mkdir(parents=True, exist_ok=True)

    one_file = subjects is not None and [subject.photo for subject in subjects] == arguments.photos[:1]
    described = describe_subjects(arguments, subjects, failures, arguments.confidence) if subjects != [] else ()
    total = len(subjects) if subjects else None
    writers = [writer for writer in (results, texts) if writer]
    for subject, paragraph in tqdm(described, total=total, unit="photo", disable=None if writers else True):
        for writer in writers:
            writer.add(subject, paragraph)
        if not writers:
            for line in _with_percentages(paragraph) if arguments.confidence else [paragraph.text]:
                print(line if one_file else f"{subject.name}: {line}", flush=True)
        if arguments.picture and subject.photo:
            picture = draw_picture(read_photo(subject.photo), paragraph)
            picture.save(arguments.picture / picture_name(subject.image_id), compress_level=3)

    left_out = f" ({len(failures):,} could not be read)" if failures else ""
    if results:
        results.finish()
        outcome = f"{results.count:,}" if results.count else "none, so it is left as it was"
        print(f"Paragraphs written to {arguments.output}: {outcome}{left_out}", file=sys.stderr)
    if texts:
        print(f"Paragraphs written beside their photos: {texts.count:,}{left_out}", file=sys.stderr)
    return 1 if failures else 0


def _with_percentages(paragraph: Paragraph) -> list[str]:
    return [f"{sentence.percentage:>3} {sentence.text}" for sentence in paragraph.sentences]


def _check(arguments: argparse.Namespace) -> None:
    if bool(arguments.photos) == bool(arguments.data or arguments.features):
        raise ValueError("give either photos, or --data or --features")
    if not arguments.data and (arguments.split or source_options(arguments)):
        raise ValueError("--split and the flags for reading the data need --data")
    if arguments.picture and arguments.features and not arguments.data:
        raise ValueError("--picture needs photos: give --data beside --features")
    if arguments.txt and (not arguments.photos or any(map(is_url, arguments.photos))):
        raise ValueError("--txt needs photos or folders on this machine")
    if arguments.confidence and arguments.txt and not arguments.output:
        raise ValueError("--txt writes plain text, so --confidence needs --output beside it")
    if output := arguments.output:
        inputs = [Path(path).resolve() for path in [arguments.data, *(arguments.features or [])] if path]
        if output.suffix.lower() in PHOTO_SUFFIXES or output.resolve() in inputs:
            raise ValueError(f"{output}: --output must not be a photo or one of the inputs")


def find_subjects(arguments: argparse.Namespace, failures: list[PhotoError]) -> list[Subject] | None:
    """What to describe, or None for every image in the feature files."""
    if arguments.data:
        needs_photos = not arguments.features
        return subjects_of_split(arguments.data, arguments.split or "test", needs_photos, source_options(arguments))
    if arguments.features:
        return None
    subjects, errors = subjects_of_paths(arguments.photos)
    for error in errors:
        _report(error, failures)
    return subjects


def describe_subjects(
    arguments: argparse.Namespace, subjects: list[Subject] | None, failures: list[PhotoError], confidence: bool = False
) -> Iterator[tuple[Subject, Paragraph]]:
    """Each subject with its paragraph. A photo that cannot be read is reported and added to `failures`."""
    from .describer import Describer

    describer = Describer.from_arguments(arguments)
    if confidence and not describer.model.config.has_confidence:
        raise ValueError(
            f"{arguments.model} gives no confidences: --confidence needs a checkpoint "
            "whose value networks have learned the judge, such as starter"
        )
    if arguments.features:
        stream = _imported(describer, arguments.features, subjects)
    else:
        stream = _encoded(describer, subjects or [], failures, cached=bool(arguments.data))
    explain, options = confidence or bool(arguments.picture), decoding_options(arguments)
    while batch := list(islice(stream, arguments.batch_size)):
        paragraphs = describer.describe([regions for _, regions in batch], arguments.opening, explain, **options)
        yield from zip((subject for subject, _ in batch), paragraphs, strict=True)


def _encoded(
    describer: "Describer", subjects: list[Subject], failures: list[PhotoError], cached: bool
) -> Iterator[tuple[Subject, "Regions"]]:
    if describer.processor.region_settings is None:
        raise ValueError("this model was trained on imported features, so it cannot take a photo: give it --features")
    encoder, device = describer.processor.region_encoder, describer.model.device
    photos = [str(subject.photo) for subject in subjects]
    if cached:  # a dataset's split is described again with every new model
        from dhpv.processing.feature_cache import encode_through_cache

        encoded = encode_through_cache(encoder, photos, device)
    else:
        encoded = encoder.encode_each(photos, device)
    for subject, regions in zip(subjects, encoded, strict=True):
        if isinstance(regions, PhotoError):
            _report(regions, failures)
        else:
            yield subject, regions


def _imported(
    describer: "Describer", paths: list[str], subjects: list[Subject] | None
) -> Iterator[tuple[Subject, "Regions"]]:
    from dhpv.processing.features.imported import imported_regions

    if describer.processor.region_settings is not None:
        raise ValueError("this model computes its own features: give it photos, not --features")
    files, expected = ", ".join(paths), describer.model.config.region_size
    waiting = {subject.image_id: subject for subject in subjects or []}
    for image_id, regions, _ in imported_regions(paths):
        if (size := regions.region_features.shape[1]) != expected:
            raise ValueError(f"{files}: a region has {size} numbers, but this model was trained on {expected}")
        if subjects is None:
            yield Subject(image_id, image_id, None), regions
        elif image_id in waiting:
            yield waiting.pop(image_id), regions
    if subjects and len(waiting) == len(subjects):
        raise ValueError(f"{files}: none of the split's images is there (such as {subjects[0].image_id})")
    if subjects and waiting:
        logger.warning("%d of %d images have no features in %s", len(waiting), len(subjects), files)


def _report(error: PhotoError, failures: list[PhotoError]) -> None:
    tqdm.write(f"dhpv: error: {error}", file=sys.stderr)
    failures.append(error)
