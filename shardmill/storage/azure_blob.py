"""Storage on Azure Blob, through adlfs."""

import os
from typing import Any

import aiohttp
from adlfs import AzureBlobFileSystem
from azure.core import exceptions as azure
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import sync

from shardmill.base.errors import Error
from shardmill.storage.fsspec_bucket import Details, FsspecBucket

_BROKEN = (
    *(azure.ServiceRequestError, azure.ServiceResponseError, azure.IncompleteReadError),
    *(aiohttp.ClientError, TimeoutError),
)
# DVC's keys, with the variables that DVC reads for them where adlfs reads others.
_LOGIN = {
    "account_name": "AZURE_STORAGE_ACCOUNT",
    "account_key": "AZURE_STORAGE_KEY",
    **dict.fromkeys(("connection_string", "sas_token", "tenant_id", "client_id", "client_secret")),
}


class _Blobs(AzureBlobFileSystem):
    def __init__(self, endpoint: str | None, timeouts: dict[str, Any], **login: Any) -> None:
        # The SDK's own retries take a minute, and adlfs has no setting for them.
        self._endpoint, self._options = endpoint, {"retry_total": 0, **timeouts}
        super().__init__(**login)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path  # adlfs would parse it as a URL, and cut a name at its "#"

    def do_connect(self) -> None:
        url, credential = self._endpoint, self.credential or self.account_key or self.sas_token
        if self.connection_string:
            given = BlobServiceClient.from_connection_string(self.connection_string)
            own_url, _, token = given.url.partition("?")
            url, credential = url or own_url, given.credential or token or None
        elif self.account_name:
            url = url or f"https://{self.account_name}.blob.core.windows.net"
            if credential is self.account_key and credential:
                credential = {"account_name": self.account_name, "account_key": credential}
        if url is None:
            raise Error(
                "No Azure account is named. Set AZURE_STORAGE_CONNECTION_STRING or "
                "AZURE_STORAGE_ACCOUNT, or the DVC remote's account_name."
            )
        credential = None if self.anon else credential
        self.service_client = BlobServiceClient(url, credential, **self._options)


class AzureBucket(FsspecBucket):
    """A container of Azure Blob Storage."""

    SERVICE = "Azure"
    ACCESS_REMEDY = (
        "The credentials are missing or lack a permission. Set AZURE_STORAGE_CONNECTION_STRING, "
        "or run `az login`. For a public container, ask for anonymous access."
    )

    def make_client(self) -> Any:
        login = {key: self.settings.get(key) or os.getenv(v or "") for key, v in _LOGIN.items()}
        excluded = {
            key: True
            for key, value in self.settings.items()
            if key.startswith("exclude_") and value.lower() == "true"
        }
        try:
            return _Blobs(
                self.settings.get("endpointurl"),
                {
                    "connection_timeout": self.seconds("connection_timeout", 15),
                    "read_timeout": self.seconds("read_timeout", 30),
                },
                anon=self.is_anonymous or None,
                use_listings_cache=False,
                skip_instance_cache=True,
                **login,
                **excluded,
            )
        except ValueError:
            raise Error("The Azure connection string or login is invalid. Correct it.") from None

    def find(self, folder: str) -> dict[str, Details]:
        """adlfs takes an absent container for an empty one, and a folder's mark for a file."""
        files = self.connect()
        container = files.service_client.get_container_client(self.name)

        async def blobs() -> list[Any]:
            pages = container.list_blobs(self.prefix + folder, include=["metadata"])
            return [blob async for blob in pages]

        try:
            found = sync(files.loop, blobs)
        except azure.ResourceNotFoundError:
            raise FileNotFoundError from None
        return {f"{self.name}/{blob.name}": blob for blob in found if not _is_folder(blob)}

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, _BROKEN):
            return 0
        if isinstance(error, azure.ClientAuthenticationError):
            return error.status_code or 401  # with no status, no credential was found
        if isinstance(error, azure.HttpResponseError):
            is_private = getattr(error, "error_code", None) == "PublicAccessNotPermitted"
            return 401 if is_private else error.status_code or 0
        return None

    def version_of(self, details: Details) -> str:
        return details["etag"].strip('"')  # a listing leaves the quotes out

    def encoding_of(self, details: Details) -> str | None:
        return details["content_settings"].content_encoding


def _is_folder(blob: Any) -> bool:
    marks = {key.lower(): value for key, value in (blob.metadata or {}).items()}
    return "true" in (marks.get("hdi_isfolder"), marks.get("is_directory"))
