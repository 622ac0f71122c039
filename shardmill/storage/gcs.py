"""Storage on Google Cloud Storage, through gcsfs."""

import os
from typing import Any

import aiohttp
import requests
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem
from gcsfs.retry import HttpError, NonRetryableError
from google.auth.exceptions import GoogleAuthError, TransportError

from shardmill.base.errors import Error
from shardmill.storage.fsspec_bucket import Details, FsspecBucket

_BROKEN = (aiohttp.ClientError, requests.RequestException, TimeoutError, TransportError)


class _OneTry(GCSFileSystem):
    """gcsfs has no setting for its own retries, which take half a minute and log tracebacks."""

    _request = GCSFileSystem._request.__wrapped__


class GcsBucket(FsspecBucket):
    """A bucket of Google Cloud Storage."""

    SERVICE = "GCS"
    ACCESS_REMEDY = (
        "The credentials are missing or lack a permission. Set GOOGLE_APPLICATION_CREDENTIALS, or "
        "run `gcloud auth application-default login`."
    )

    def make_client(self) -> Any:
        key_file = None if self.is_anonymous else self.settings.get("credentialpath")
        # gcsfs would take the first for a token, and go on without credentials past the second.
        named = key_file or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        unusable = Error(f"{named} is not a Google key file. Check the path and the content.")
        if named and not self.is_anonymous and not os.path.isfile(named):
            raise unusable
        if (payer := self.settings.get("requester_pays", False)) == "true":
            raise Error("On GCS, set requester_pays to the ID of the project that pays.")
        try:
            return _OneTry(
                project=self.settings.get("projectname", ""),
                token="anon" if self.is_anonymous else key_file,
                endpoint_url=self.settings.get("endpointurl"),
                requester_pays=payer,
                requests_timeout=aiohttp.ClientTimeout(sock_connect=15, sock_read=30),
                session_kwargs={"trust_env": True},
                use_listings_cache=False,
                skip_instance_cache=True,
            )
        except (ValueError, KeyError):
            raise unusable from None

    def describe(self, key: str) -> Details:
        """gcsfs's `info` also lists the key as a folder, which costs many times as much."""
        files = self.connect()
        return sync(files.loop, files._get_object, self._path(key))

    def explain(self, error: Exception) -> Error | None:
        if self.status_of(error) == 400 and "requester pays" in str(error).lower():
            return Error(
                "GCS bills this bucket's readers. To pay for a source, set its requester_pays to "
                "the ID of your project."
            )
        return super().explain(error)

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, HttpError):
            return error.code
        if isinstance(error, _BROKEN):
            return 0
        if isinstance(error, GoogleAuthError | NonRetryableError):
            return 401
        # gcsfs gives these two only as text.
        return {"Forbidden": 403, "Bad Request": 400}.get(str(error).partition(":")[0])

    def version_of(self, details: Details) -> str:
        return str(details["generation"])  # the ETag also changes with the metadata

    def encoding_of(self, details: Details) -> str | None:
        return details.get("contentEncoding")
