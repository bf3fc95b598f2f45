"""Files of results in the COCO format."""

import json
import logging
from pathlib import Path

from dhpv.processing.sources.file_contents import is_json_lines, parse_json_lines, read_json
from dhpv.processing.sources.records import as_name
from dhpv.scoring.inputs import MAX_TEXT_CHARACTERS

logger = logging.getLogger(__name__)

Captions = dict[str, str]  # by image id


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
        if "caption" not in fields:
            raise ValueError(f'{where}: it has no "caption"')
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
