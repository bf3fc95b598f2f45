"""Telling a user's paths and URLs, which are never published, from plain words and Hub ids."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlsplit


def is_hub_id(value: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", value, re.ASCII)) and not Path(value).exists()


def is_location(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, Path)
    return not is_hub_id(value) and ("/" in value or "\\" in value or value in (".", ".."))


def public_name(value: str) -> str:
    """Of a path or a URL, only the last name."""
    if not is_location(value):
        return value
    return PureWindowsPath(urlsplit(value).path if "://" in value else value).name.strip(".") or "custom"


def without_locations(value: Any) -> Any:
    """Keys may hold paths too: `rewards.metric` names a user's file in one."""
    if isinstance(value, dict):
        return {
            f"(not published {number})" if is_location(key) else key: without_locations(item)
            for number, (key, item) in enumerate(value.items(), start=1)
        }
    if isinstance(value, list | tuple):
        return [without_locations(item) for item in value]
    return "(not published)" if is_location(value) else value
