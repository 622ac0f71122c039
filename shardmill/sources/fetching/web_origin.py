"""Files on HTTP servers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import responses
from typing import Any

import requests
import urllib3

from shardmill.base.errors import Error, TransientError
from shardmill.sources.fetching.headers import (
    encoding_of,
    length_of,
    range_of,
    seconds_to_wait,
    stamp_of,
)
from shardmill.sources.fetching.remote_file import CHUNK_BYTES, CONNECTIONS, Body, Stamp

TIMEOUT_SECONDS = 30.0

_RANGE_TROUBLE = (200, 206, 400, 416, 501)
_EXPIRED = (400, 401, 403, 404, 410)
_ACCESS_REMEDY = "If it needs a token, export a valid one and name its variable with token_env."
_PROXY_REMEDY = "Put the proxy's user and password in HTTPS_PROXY or HTTP_PROXY."


_Target = tuple[str, Any]  # a URL, and the Authorization that it may be sent


class WebFile:
    """A RemoteFile on an HTTP server."""

    def __init__(
        self, address: str, url: str, token: str | None, access_remedy: str = _ACCESS_REMEDY
    ) -> None:
        self.address = address
        self._remedies = {401: access_remedy, 403: access_remedy, 407: _PROXY_REMEDY}
        self._start: _Target = (url, token and f"Bearer {token}")
        self._redirected: _Target | None = None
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
                return stamp_of(response)
            if response.status_code in (429, 503):
                raise self._refusal(response)
        # Signed URLs and some servers refuse HEAD, so ask for as little as possible.
        condition = {"If-None-Match": known_etag} if known_etag else {}
        with self._request("GET", {"Range": "bytes=0-0", **condition}) as response:
            if response.status_code == 304 and known_etag:
                return Stamp(None, known_etag, False)
            if response.status_code == 200 or range_of(response):
                return stamp_of(response)
            if response.status_code not in _RANGE_TROUBLE:
                raise self._refusal(response)
        with self.open() as body:
            return body.stamp

    def was_overwritten(self, stamp: Stamp) -> bool:
        if stamp.version is not None:
            with suppress(Error), self._request("HEAD", {}) as response:
                now = stamp_of(response).version
                return response.status_code == 200 and now not in (None, stamp.version)
        return False

    @contextmanager
    def open(self, span: tuple[int, int] | None = None) -> Iterator[Body]:
        headers = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        with self._get(headers) as response:
            status, extent = response.status_code, range_of(response)
            encoding = encoding_of(response)
            if status == 200 and not (span and "Content-Range" in response.headers):
                has_end = bool(encoding or response.raw.chunked or length_of(response) is not None)
                yield Body(stamp_of(response), self._chunks(response), None, encoding, has_end)
                return
            if span and status == 206 and extent and extent[0] == span[0] and not encoding:
                yield Body(stamp_of(response), self._chunks(response), span[0])
                return
            if not span or status not in _RANGE_TROUBLE:
                raise self._refusal(response)
        # The file is empty, or the server's idea of a range is not one we can use.
        with self.open() as body:
            yield body

    def _get(self, headers: dict[str, str]) -> requests.Response:
        """Ask where the redirects last led, since each of them may count against a quota."""
        if self._redirected:
            response = self._request("GET", headers, self._redirected)
            if response.status_code not in _EXPIRED:
                return response
            response.close()
        response = self._request("GET", headers)
        if response.history and response.ok:
            # requests has dropped the token if a redirect led to another host.
            self._redirected = response.url, response.request.headers.get("Authorization")
        return response

    def _request(
        self, method: str, headers: dict[str, str], target: _Target | None = None
    ) -> requests.Response:
        url, authorization = target or self._start
        auth = partial(_authorize, authorization) if authorization else None
        with self._translating():
            return self._session.request(
                method, url, headers=headers, auth=auth, stream=True, timeout=TIMEOUT_SECONDS
            )

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        with self._translating():
            while chunk := response.raw.read1(CHUNK_BYTES, decode_content=False):
                yield chunk

    def _refusal(self, response: requests.Response) -> Error:
        status = response.status_code
        answer = f"{self.address}: the server answered {status} {responses.get(status, '')}".strip()
        if status in (408, 425, 429) or (status >= 500 and status != 501):
            return TransientError(f"{answer}.", seconds_to_wait(response))
        remedy = self._remedies.get(status, "Check the address, or add mirrors.")
        return Error(f"{answer}. {remedy}")

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Turn the libraries' errors into ours, less their text, whose URL may be a secret."""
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


def _authorize(value: str, request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Add the token. As a plain header, it would give way to an entry in ~/.netrc."""
    request.headers["Authorization"] = value
    return request


def _cause(text: str) -> str:
    if "NameResolutionError" in text:
        return "the host's name was not found. Check the address and the network"
    if "NewConnectionError" in text:
        return "the server cannot be reached. Check the address and the network"
    return "the connection broke"
