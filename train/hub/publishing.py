"""Uploading checkpoints to the Hugging Face Hub while training goes on."""

import logging
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep
from typing import Self, TypeVar

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx, validate_repo_id

from dhpv.processing.retry_after import seconds_to_wait

from .checkpoint_files import read_checkpoint
from .model_card import CARD_NAME, name_repository

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

MAIN = "main"
MAX_WAITS, MAX_WAIT_SECONDS = 5, 900


def add_hub_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("Hugging Face Hub")
    group.add_argument("--push_to_hub", action="store_true", help="upload each stage's best model as training goes")
    group.add_argument("--hub_model_id", metavar="ORG/NAME", help="the repository to upload to")
    group.add_argument("--hub_public", action="store_true", help="make a new repository public instead of private")


class Publisher:
    """Uploads checkpoints in the background, in order, one commit each. A failed upload is logged, never raised.

    Creating one creates the repository if it is new, and checks that the token may write to it.
    """

    def __init__(self, repo_id: str, *, public: bool = False) -> None:
        validate_repo_id(repo_id)
        if get_token() is None:
            raise ValueError(f"{repo_id}: uploading needs a token; run `hf auth login` or set HF_TOKEN")
        self._api = HfApi()
        try:
            self.repo_id = _patiently(lambda: self._api.create_repo(repo_id, private=not public, exist_ok=True)).repo_id
            _patiently(lambda: self._api.auth_check(self.repo_id, write=True))
        except (OSError, httpx.HTTPError) as error:
            raise OSError(f"{repo_id}: cannot write to this repository: {_cause(error)}") from error
        self._worker = ThreadPoolExecutor(max_workers=1)
        self._failures: dict[str, Path] = {}

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> Self | None:
        """The publisher that the options of `add_hub_arguments` ask for, if any."""
        if not arguments.push_to_hub:
            if arguments.hub_model_id:
                logger.warning("Nothing will be uploaded to %s without --push_to_hub.", arguments.hub_model_id)
            return None
        if not arguments.hub_model_id:
            raise ValueError("--push_to_hub needs --hub_model_id, such as org/dhpv")
        return cls(arguments.hub_model_id, public=arguments.hub_public)

    def publish(self, folder: str | Path, revision: str) -> None:
        """Queue the checkpoint in `folder` for the branch `revision`. The folder may change once this returns."""
        folder = Path(folder)
        try:
            files = read_checkpoint(folder)
        except (OSError, ValueError) as error:
            self._worker.submit(self._record_failure, folder, revision, error)
        else:
            self._worker.submit(self._upload, files, folder, revision)

    def finish(self) -> bool:
        """Wait for the uploads. If some failed, log the command that repeats them and return False."""
        self._worker.shutdown()
        runs = {_run_folder(folder, revision) for revision, folder in self._failures.items()}
        for run in sorted(runs):
            command = shlex.join(["dhpv", "push", str(run), "--hub_model_id", self.repo_id])
            logger.error("Not uploaded: %s. To try again: %s", ", ".join(self._failures), command)
        return not self._failures

    def _upload(self, files: dict[str, bytes], folder: Path, revision: str) -> None:
        try:
            if CARD_NAME in files:
                branch = None if revision == MAIN else revision
                files[CARD_NAME] = name_repository(files[CARD_NAME].decode(), self.repo_id, branch).encode()
            _patiently(lambda: self._commit(files, revision))
        except Exception as error:  # the client raises many types, and none may be lost in this thread
            self._record_failure(folder, revision, error)
        else:
            self._failures.pop(revision, None)
            logger.info("Uploaded %s to %s, revision %s.", folder, self.repo_id, revision)

    def _commit(self, files: dict[str, bytes], revision: str) -> None:
        if revision != MAIN:
            self._api.create_branch(self.repo_id, branch=revision, exist_ok=True)
        self._api.create_commit(
            self.repo_id,
            [CommitOperationAdd(name, content) for name, content in files.items()],
            commit_message="Upload the best model" + ("" if revision == MAIN else f" of the {revision} stage"),
            revision=revision,
        )

    def _record_failure(self, folder: Path, revision: str, error: Exception) -> None:
        self._failures[revision] = folder
        logger.error("Could not upload %s to %s, revision %s: %s", folder, self.repo_id, revision, _cause(error))


def _patiently(request: Callable[[], Result]) -> Result:
    """Ask again when the Hub's Retry-After says. The client does so only for some of its requests."""
    for _ in range(MAX_WAITS):
        try:
            return request()
        except HfHubHTTPError as error:
            wait = seconds_to_wait(error.response.headers.get("Retry-After", ""))
            if wait is None or wait > MAX_WAIT_SECONDS:
                raise
            logger.warning("The Hub is busy, and asks for a pause of %.0f seconds.", wait)
            sleep(wait)
    return request()


def push_run(run: Path, repo_id: str, public: bool) -> bool:
    """Upload each of `_run_checkpoints`, and return whether all arrived."""
    read_checkpoint(run)  # a wrong folder must not leave an empty repository behind
    publisher = Publisher(repo_id, public=public)
    for folder, revision in _run_checkpoints(run):
        publisher.publish(folder, revision)
    return publisher.finish()


def _run_checkpoints(run: Path) -> Iterator[tuple[Path, str]]:
    """Each checkpoint of a run folder that is published, with its revision."""
    for folder in sorted(run.glob("stages/*/best")):
        yield folder, folder.parent.name
    yield run, MAIN


def _run_folder(folder: Path, revision: str) -> Path:
    is_stage = folder.parts[-3:] == ("stages", revision, "best")
    return folder.parents[2] if is_stage else folder


def _cause(error: BaseException) -> str:
    if isinstance(error, HfHubHTTPError):
        status = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        needs_login = error.response.status_code in (401, 403)
        message = " ".join((error.server_message or "").split())
        return status + (f" ({message})" if message else "") + ("; check your token's access" if needs_login else "")
    return " ".join(str(error).split()) or type(error).__name__
