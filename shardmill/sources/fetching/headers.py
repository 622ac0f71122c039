"""What an HTTP answer's headers say of the file, and of when to ask again."""

import re
import time
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value, mktime_tz, parsedate_tz

from requests import Response

from shardmill.base.values import check_name
from shardmill.sources.fetching.remote_file import DATE_VERSION, Stamp


def encoding_of(response: Response) -> str | None:
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    # Some servers put a character set here.
    return None if encoding in ("", "identity", "none", "utf-8", "utf8", "binary") else encoding


def length_of(response: Response) -> int | None:
    length = response.headers.get("Content-Length", "").strip()
    return int(length) if re.fullmatch(r"[0-9]{1,18}", length) else None


def range_of(response: Response) -> tuple[int, int] | None:
    """The first byte sent, and the whole file's size."""
    header = response.headers.get("Content-Range", "").strip()
    match = re.fullmatch(r"bytes[ =]([0-9]{1,18})-[0-9]+/([0-9]{1,18})", header)
    return (int(match[1]), int(match[2])) if match else None


def stamp_of(response: Response) -> Stamp:
    extent, name = range_of(response), _offered_name(response)
    size = extent[1] if extent else None if encoding_of(response) else length_of(response)
    if etag := response.headers.get("ETag"):
        return Stamp(size, etag, not etag.startswith("W/"), name)
    modified = _moment(response.headers.get("Last-Modified"))
    if modified is None:
        return Stamp(size, None, False, name)
    # A file written in this very second could change again under the same date.
    now = _moment(response.headers.get("Date")) or time.time()
    return Stamp(size, f"{DATE_VERSION}{modified}", now - modified >= 1, name)


def seconds_to_wait(response: Response) -> float | None:
    """How long to wait: by Retry-After, or until each used-up quota in RateLimit is renewed."""
    header = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", header):
        return float(header)
    if (moment := _moment(header)) is not None:
        return max(moment - time.time(), 0)
    quotas = (
        dict(re.findall(r";\s*([rt])=([0-9]{1,9})", quota))
        for quota in response.headers.get("RateLimit", "").split(",")
    )
    return max((float(q["t"]) for q in quotas if "t" in q and not int(q.get("r", 0))), default=None)


def _offered_name(response: Response) -> str | None:
    """The name in Content-Disposition (RFC 6266), less any folders."""
    message = Message()
    with suppress(ValueError):
        header = response.headers.get("Content-Disposition", "")
        with suppress(UnicodeError):  # many servers send UTF-8 where the standard has Latin-1
            header = header.encode("latin-1").decode()
        message["Content-Disposition"] = header
        given = message.get_params([], "Content-Disposition")
        # `filename*`, which takes precedence, is put last.
        if names := [value for key, value in given if key == "filename"]:
            return check_name(re.split(r"[/\\]", collapse_rfc2231_value(names[-1]))[-1].strip(". "))
    return None


def _moment(date: str | None) -> int | None:
    try:
        fields = parsedate_tz(date)
        return mktime_tz(fields) if fields else None
    except (ValueError, OverflowError):
        return None
