"""Downloads into the cache. A file is there whole or not at all, so a second run fetches only what is missing."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from dhpv.processing.photos import DOWNLOAD_TIMEOUT_SECONDS, MAX_DOWNLOAD_BYTES

from .json_formats import STANFORD_SPLITS
from .local_copies import cache_folder
from .records import Record

if TYPE_CHECKING:
    import requests

logger = logging.getLogger(__name__)

STANFORD_TEXT_URL = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset/paragraphs_v1.json.zip"
STANFORD_SPLITS_URL = "https://cs.stanford.edu/people/ranjaykrishna/im2p"
RETRIES = 2
CONNECTIONS = 8
_CHUNK_BYTES = 4096


class UnavailableError(OSError):
    """The server answered, but asking it again for this file would not help."""


def download_stanford_text() -> Path:
    """The official zipped paragraphs, with the split files beside them."""
    folder = cache_folder("stanford")
    for name in STANFORD_SPLITS.values():
        _download(f"{STANFORD_SPLITS_URL}/{name}", folder / name)
    return _download(STANFORD_TEXT_URL, folder / "paragraphs_v1.json.zip")


def download_photos(records: list[Record]) -> None:
    """Give each record its photo. One that is gone from the server stays missing; any other failure stops the run."""
    from tqdm.auto import tqdm

    folder = cache_folder("photos")
    paths = {str(record.url): folder / hashlib.sha256(str(record.url).encode()).hexdigest()[:32] for record in records}

    def fetch(url: str) -> UnavailableError | None:
        try:
            _download(url, paths[url])
        except UnavailableError as error:
            return error
        return None

    if missing := [url for url, path in paths.items() if not path.exists()]:
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            outcomes = tqdm(pool.map(fetch, missing), "Downloading photos", len(missing), disable=None)
            errors = [error for error in outcomes if error]
        finally:
            pool.shutdown(cancel_futures=True)
        if errors:
            logger.warning("photos that could not be downloaded: %d (first: %s)", len(errors), errors[0])
    for record in records:
        if (path := paths[str(record.url)]).exists():
            record.photo = str(path)


def _download(url: str, path: Path) -> Path:
    if path.exists():
        return path
    import pooch
    import requests
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        raise ConnectionError(f"{url}: it is not in the cache, and HF_HUB_OFFLINE is set")
    pooch.get_logger().setLevel(logging.WARNING)  # it would print three lines a photo
    downloader = pooch.HTTPDownloader(
        progressbar=_SizeLimit(url),
        chunk_size=_CHUNK_BYTES,
        timeout=DOWNLOAD_TIMEOUT_SECONDS,
        hooks={"response": _check_answer},
    )
    manager = pooch.Pooch(path.parent, "", registry={path.name: None}, urls={path.name: url}, retry_if_failed=RETRIES)
    try:
        manager.fetch(path.name, downloader=downloader)
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"the server answered {error.response.status_code}"
        raise ConnectionError(f"{url}: the download failed ({cause}); run the command again to resume") from error
    return path


def _check_answer(response: "requests.Response", **_: object) -> None:
    if response.status_code in (401, 403, 404, 410):
        raise UnavailableError(f"{response.url}: the server answered {response.status_code}")
    # A login or error page that is served as a success would otherwise stay in the cache for good.
    if response.status_code == 200 and response.headers.get("Content-Type", "").startswith("text/html"):
        raise UnavailableError(f"{response.url}: the server sent a web page instead of the file")


class _SizeLimit:
    """Stands in for pooch's progress bar, which is told the announced size and every chunk that arrives."""

    def __init__(self, url: str) -> None:
        self.url, self.total, self.received = url, 0, 0

    def update(self, size: int) -> None:
        self.received += size
        if max(self.total, self.received) > MAX_DOWNLOAD_BYTES:
            raise UnavailableError(f"{self.url}: the file is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes")

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        pass
