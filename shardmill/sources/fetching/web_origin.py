"""Files on HTTP servers."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses

import requests
import urllib3

from shardmill.base.errors import Error, TransientError
from shardmill.params.addresses import read_variable, reveal
from shardmill.sources.fetching.origin import CHUNK_BYTES, CONNECTIONS, DATE_VERSION, Body, Stamp

TIMEOUT_SECONDS = 30.0

_RANGE_TROUBLE = (200, 206, 400, 416, 501)
_ACCESS_REMEDY = "If it needs a token, export a valid one and name its variable with token_env."
_REMEDIES = {
    401: _ACCESS_REMEDY,
    403: _ACCESS_REMEDY,
    407: "Put the proxy's user and password in HTTPS_PROXY or HTTP_PROXY.",
}


class WebFile:
    def __init__(self, address: str, token_env: str | None) -> None:
        self.address = address
        self._url = reveal(address)
        self._token = read_variable(token_env, "token_env") if token_env else None
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
        self._session.headers.update({"Accept-Encoding": "identity", "User-Agent": "shardmill"})
        # requests itself reads REQUESTS_CA_BUNDLE, which then takes precedence.
        self._session.verify = os.environ.get("SSL_CERT_FILE") or True

    def close(self) -> None:
        self._session.close()

    def stamp(self, known_etag: str | None = None) -> Stamp:
        with self._request("HEAD", {}) as response:
            if response.status_code == 200:
                return _stamp_of(response)
            if response.status_code in (429, 503):
                raise self._refusal(response)
        # Signed URLs and some servers refuse HEAD, so ask for as little as possible.
        condition = {"If-None-Match": known_etag} if known_etag else {}
        with self._request("GET", {"Range": "bytes=0-0", **condition}) as response:
            if response.status_code == 304 and known_etag:
                return Stamp(None, known_etag, False)
            if response.status_code == 200 or _content_range(response):
                return _stamp_of(response)
            if response.status_code not in _RANGE_TROUBLE:
                raise self._refusal(response)
        with self.open() as body:
            return body.stamp

    def was_overwritten(self, stamp: Stamp) -> bool:
        if stamp.version is not None:
            with suppress(Error), self._request("HEAD", {}) as response:
                now = _stamp_of(response).version
                return response.status_code == 200 and now not in (None, stamp.version)
        return False

    @contextmanager
    def open(self, span: tuple[int, int] | None = None) -> Iterator[Body]:
        headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        with self._request("GET", headers) as response:
            status, extent = response.status_code, _content_range(response)
            encoding = _encoding_of(response)
            if status == 200 and not (span and "Content-Range" in response.headers):
                has_end = bool(encoding or response.raw.chunked or _length(response) is not None)
                yield Body(_stamp_of(response), self._chunks(response), None, encoding, has_end)
                return
            if span and status == 206 and extent and extent[0] == span[0] and not encoding:
                yield Body(_stamp_of(response), self._chunks(response), span[0])
                return
            if not span or status not in _RANGE_TROUBLE:
                raise self._refusal(response)
        # The file is empty, or the server's idea of a range is not one we can use.
        with self.open() as body:
            yield body

    def _request(self, method: str, headers: dict[str, str]) -> requests.Response:
        with self._translating():
            return self._session.request(
                method,
                self._url,
                headers=headers,
                auth=self._authorize if self._token else None,
                stream=True,
                timeout=TIMEOUT_SECONDS,
            )

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # requests drops this header when a redirect leads to another host.
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        with self._translating():
            while chunk := response.raw.read1(CHUNK_BYTES, decode_content=False):
                yield chunk

    def _refusal(self, response: requests.Response) -> Error:
        status = response.status_code
        answer = f"{self.address}: the server answered {status} {responses.get(status, '')}".strip()
        if status in (408, 425, 429) or (status >= 500 and status != 501):
            return TransientError(f"{answer}.", _retry_after(response))
        return Error(f"{answer}. {_REMEDIES.get(status, 'Check the address, or add mirrors.')}")

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """The libraries' own texts hold the URL, which may be a secret, so none is passed on."""
        failures = requests.exceptions
        try:
            yield
        except failures.TooManyRedirects:
            raise Error(f"{self.address}: the redirects never end. Check the address.") from None
        except (failures.Timeout, urllib3.exceptions.ReadTimeoutError):
            raise TransientError(
                f"{self.address}: the server sent nothing for {TIMEOUT_SECONDS:g} s."
            ) from None
        except failures.ProxyError:
            raise TransientError(
                f"{self.address}: the proxy failed. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY."
            ) from None
        except (failures.ConnectionError, urllib3.exceptions.HTTPError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Error(
                    f"{self.address}: the server's certificate is not trusted for this host. "
                    "Set REQUESTS_CA_BUNDLE to the file of the CA that signed it."
                ) from None
            raise TransientError(f"{self.address}: {_cause(str(error))}.") from None
        except (OSError, ValueError) as error:
            raise Error(
                f"{self.address}: the request could not be made ({type(error).__name__}). Check "
                "the address, where it redirects, the proxy variables and REQUESTS_CA_BUNDLE."
            ) from None


def _cause(text: str) -> str:
    if "NameResolutionError" in text:
        return "the host's name was not found. Check the address and the network"
    if "NewConnectionError" in text:
        return "the server cannot be reached. Check the address and the network"
    return "the connection broke"


def _encoding_of(response: requests.Response) -> str | None:
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    # Some servers put a character set here.
    return None if encoding in ("", "identity", "none", "utf-8", "utf8", "binary") else encoding


def _length(response: requests.Response) -> int | None:
    length = response.headers.get("Content-Length", "").strip()
    return int(length) if re.fullmatch(r"[0-9]{1,18}", length) else None


def _content_range(response: requests.Response) -> tuple[int, int] | None:
    """The first byte sent, and the whole file's size."""
    header = response.headers.get("Content-Range", "").strip()
    match = re.fullmatch(r"bytes[ =]([0-9]{1,18})-[0-9]+/([0-9]{1,18})", header)
    return (int(match[1]), int(match[2])) if match else None


def _stamp_of(response: requests.Response) -> Stamp:
    extent = _content_range(response)
    size = extent[1] if extent else None if _encoding_of(response) else _length(response)
    if etag := response.headers.get("ETag"):
        return Stamp(size, etag, not etag.startswith("W/"))
    modified = _moment(response.headers.get("Last-Modified"))
    if modified is None:
        return Stamp(size, None, False)
    # A file written in this very second could change again under the same date.
    now = _moment(response.headers.get("Date")) or time.time()
    return Stamp(size, f"{DATE_VERSION}{modified}", now - modified >= 1)


def _moment(date: str | None) -> int | None:
    try:
        fields = parsedate_tz(date)
        return mktime_tz(fields) if fields else None
    except (ValueError, OverflowError):
        return None


def _retry_after(response: requests.Response) -> float | None:
    header = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", header):
        return float(header)
    moment = _moment(header)
    return None if moment is None else max(moment - time.time(), 0)
