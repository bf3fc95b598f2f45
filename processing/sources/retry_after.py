"""How long a busy server asks to be left alone."""

import time
from email.utils import mktime_tz, parsedate_tz


def seconds_to_wait(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date else None
