"""Downloads into the cache. A file is there whole or not at all, so a second run fetches only what is missing."""

import hashlib
import json
import logging
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from dhpv.processing.photos import DOWNLOAD_TIMEOUT_SECONDS, MAX_DOWNLOAD_BYTES
from dhpv.processing.retry_after import Pacer, RequestError

from .atomic import atomic_file, write_atomically
from .file_contents import read_json
from .json_formats import STANFORD_SPLITS
from .local_copies import cache_folder, writing_to_cache
from .records import Record

logger = logging.getLogger(__name__)

STANFORD_TEXT_URL = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset/paragraphs_v1.json.zip"
STANFORD_SPLITS_URL = "https://cs.stanford.edu/people/ranjaykrishna/im2p"
RETRIES = 2
CONNECTIONS = 8


class UnavailableError(OSError):
    """The server answered, but asking it again for this file would not help."""


class OfflineError(ConnectionError):
    """The file is not in the cache, and nothing may be asked for."""


def download_stanford_text() -> Path:
    """The official zipped paragraphs, with the split files beside them."""
    folder = cache_folder("stanford")
    with _Downloader() as downloader:
        for name in STANFORD_SPLITS.values():
            downloader.fetch(f"{STANFORD_SPLITS_URL}/{name}", folder / name, RETRIES)
        return downloader.fetch(STANFORD_TEXT_URL, folder / "paragraphs_v1.json.zip", RETRIES)


def download_photos(
    records: list[Record], needed_splits: Collection[str], unavailable_list: str | os.PathLike[str] | None
) -> None:
    """Give each record its photo. One that is gone from the server stays missing; any other failure stops the run.

    Offline, only the photos of `needed_splits` must be in the cache. See `load_paragraphs` for `unavailable_list`.
    """
    listing = Path(unavailable_list) if unavailable_list else None
    left_out = set(read_json(listing)) if listing and listing.exists() else set()
    folder = cache_folder("photos")
    paths = {url: folder / _key(url) for record in records if (url := str(record.url)) not in left_out}
    if missing := {url: path for url, path in paths.items() if not path.exists()}:
        _fetch_photos(missing, {str(r.url) for r in records if (r.split or "train") in needed_splits})
    for record in records:
        if (path := paths.get(str(record.url))) and path.exists():
            record.photo = str(path)
    if listing and not listing.exists():
        write_atomically(listing, json.dumps([record.url for record in records if not record.photo]).encode())


def _key(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:32]


def _fetch_photos(paths: dict[str, Path], needed: set[str]) -> None:
    from tqdm.auto import tqdm

    def fetch(url: str) -> OSError | None:
        note = cache_folder("unavailable") / _key(url)
        was_gone = note.exists()  # it is asked for once more, and no answer is no news
        try:
            downloader.fetch(url, paths[url], 0 if was_gone else RETRIES)
        except UnavailableError as error:
            with suppress(OSError):  # a read-only cache still serves the other photos
                write_atomically(note, b"", durable=False)
            return error
        except ConnectionError as error:
            if was_gone or (isinstance(error, OfflineError) and url not in needed):
                return error
            raise
        return None

    with _Downloader() as downloader:
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            outcomes = tqdm(pool.map(fetch, paths), "Downloading photos", len(paths), disable=None)
            errors = [error for error in outcomes if error]
        finally:
            downloader.pacer.stop()
            pool.shutdown(cancel_futures=True)
    if errors:
        logger.warning("photos that could not be downloaded: %d (first: %s)", len(errors), errors[0])


class _Downloader:
    """Shared by threads."""

    def __init__(self) -> None:
        from huggingface_hub.utils import httpx

        self._client = httpx.Client(
            follow_redirects=True, timeout=DOWNLOAD_TIMEOUT_SECONDS, headers={"User-Agent": "dhpv"}
        )
        self.pacer = Pacer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def fetch(self, url: str, path: Path, retries: int) -> Path:
        from huggingface_hub import is_offline_mode
        from huggingface_hub.utils import httpx

        if path.exists():
            return path
        if is_offline_mode():
            raise OfflineError(f"{url}: it is not in the cache, and HF_HUB_OFFLINE is set")

        def request() -> None:
            with self._client.stream("GET", url) as response:
                _save(url, response, path)

        try:
            self.pacer.send(request, retries)
        except httpx.InvalidURL as error:
            raise UnavailableError(f"{url}: {error}") from None
        except RequestError as error:
            raise ConnectionError(f"{url}: the download failed ({error}); run the command again to resume") from error
        return path


def _save(url: str, response: Any, path: Path) -> None:
    if response.status_code in (401, 403, 404, 410) and "Retry-After" not in response.headers:
        raise UnavailableError(f"{url}: the server answered {response.status_code}")
    response.raise_for_status()
    # A login or error page that is served as a success would otherwise stay in the cache for good.
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise UnavailableError(f"{url}: the server sent a web page instead of the file")
    announced = int(response.headers.get("Content-Length", 0))
    with writing_to_cache(path.parent), atomic_file(path) as draft, draft.open("wb") as file:
        for chunk in response.iter_bytes():
            file.write(chunk)
            if max(announced, file.tell()) > MAX_DOWNLOAD_BYTES:
                raise UnavailableError(f"{url}: the file is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
