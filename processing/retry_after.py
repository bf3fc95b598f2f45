"""Asking a server again, after the pause that it asks for."""

import logging
import threading
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_WAITS = 10  # for one file, at a server's request
MAX_WAIT_SECONDS = 300


class RequestError(Exception):
    """A request that was given up. The message is only the cause."""


def seconds_to_wait(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date else None


class Pacer:
    """Shared by a job's threads, so that all of them wait when a server asks one to, and `stop` wakes them all."""

    def __init__(self) -> None:
        self._not_before = 0.0
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()

    def send(self, request: Callable[[], Result], retries: int = 0) -> Result:
        """`request()`, again after each Retry-After, and up to `retries` times after httpx's other errors."""
        from huggingface_hub.utils import httpx

        failures = waits = 0
        while self._await_turn():
            try:
                return request()
            except httpx.HTTPError as error:
                answer = getattr(error, "response", None)
                cause = f"the server answered {answer.status_code}" if answer else str(error) or type(error).__name__
                wait = seconds_to_wait(answer.headers.get("Retry-After", "")) if answer else None
                if wait is None:
                    failures += 1
                else:
                    waits += 1
                    cause += f" and asks for a pause of {wait:,.0f} seconds"
                if failures > retries or waits > MAX_WAITS or (wait or 0) > MAX_WAIT_SECONDS:
                    raise RequestError(cause) from error
                if wait:
                    logger.warning("%s: %s", error.request.url, cause)
                self._not_before = max(self._not_before, time.monotonic() + (failures if wait is None else wait))
        raise RequestError("it was stopped")

    def _await_turn(self) -> bool:
        while (wait := self._not_before - time.monotonic()) > 0 and not self._stopped.is_set():
            self._stopped.wait(wait)
        return not self._stopped.is_set()
