"""Asking the Hub what a data set holds, and where its files are served."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from shardmill.base.digests import git_blob_digest
from shardmill.base.errors import Error, TransientError, require
from shardmill.base.yaml_reader import read_yaml
from shardmill.params.addresses import HubAddress, read_variable, split_glob
from shardmill.params.entry import Entry
from shardmill.sources.fetching.headers import seconds_to_wait
from shardmill.sources.fetching.web_origin import TIMEOUT_SECONDS, WebFile
from shardmill.sources.hub.conventions import CardConfig, converted_configs
from shardmill.storage.retry import with_retries

_README = "README.md"
_SETTINGS = ".huggingface.yaml"  # its keys override those at the head of the README
_CONVERSION = "refs/convert/parquet"
_ACCESS_REMEDY = (
    "If it is gated or private, accept its terms on the Hub, then run `hf auth login` or export "
    "a token as HF_TOKEN. Under HF_HUB_DISABLE_IMPLICIT_TOKEN, name its variable with token_env."
)


@dataclass(frozen=True)
class HubFile:
    """What the Hub says of one of a data set's files."""

    size: int
    digest: str


def _library() -> ModuleType:
    return require("huggingface_hub", "hub", "An hf:// source")


def token_for(entry: Entry) -> str | None:
    """The token that the entry names, or else the user's own if it may be sent unasked."""
    if entry.token_env:
        return read_variable(entry.token_env, "token_env")
    if entry.anonymous or _library().constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
        return None
    return _library().get_token()


def open_file(address: HubAddress, token: str | None) -> WebFile:
    """The file, for our own transfer, which resumes, verifies and keeps no second copy."""
    url = _library().hf_hub_url(
        address.repository, address.path, repo_type="dataset", revision=address.revision
    )
    return WebFile(str(address), url, token, _ACCESS_REMEDY)


class Snapshot:
    """A data set at the commit that its address stands for now. Each folder is listed once."""

    def __init__(self, repository: str, revision: str | None, token: str | None) -> None:
        self._address, self._token = HubAddress(repository, revision), token
        self._listings: dict[tuple[str, bool], dict[str, Any]] = {}
        self.commit = with_retries(self._ask_for_commit)

    def files(self, path: str = "") -> dict[str, HubFile]:
        """The files by path: at least those that this file, folder or glob stands for."""
        folder, pattern = split_glob(path)
        if pattern or not path:
            items = self._list(folder.rstrip("/"), is_recursive=True)
        else:
            items = self._list(posixpath.dirname(path), is_recursive=False)
            if path in items and items[path]["type"] != "file":
                items = self._list(path, is_recursive=True)
        return {name: self._file(item) for name, item in items.items() if item["type"] == "file"}

    @cached_property
    def configs(self) -> list[CardConfig]:
        files = self.files()
        if self._address.revision == _CONVERSION:
            return converted_configs(files)
        for name in (_SETTINGS, _README):
            card = HubAddress(self._address.repository, self.commit, name)
            if name in files:
                configs = with_retries(partial(_read_configs, card, self._token))
                if configs is not None:
                    return configs
        return []

    def _ask_for_commit(self) -> str:
        repository, revision = self._address.repository, self._address.revision or "main"
        api = _library().HfApi(token=self._token or False)
        with _translating(self._address):
            return api.dataset_info(repository, revision=revision, timeout=TIMEOUT_SECONDS).sha

    def _list(self, folder: str, is_recursive: bool) -> dict[str, Any]:
        """The Hub's items by path. The library's own listing has no timeout, so it can hang."""
        if (folder, is_recursive) not in self._listings:
            tree = f"api/datasets/{self._address.repository}/tree/{self.commit}"
            place = f"{_library().constants.ENDPOINT}/{tree}/{quote(folder, safe='')}".rstrip("/")
            url: str | None = f"{place}?recursive={str(is_recursive).lower()}"
            items = {}
            while url:
                page, url = with_retries(partial(self._ask_for_page, url))
                items.update(page)
            self._listings[folder, is_recursive] = items
        return self._listings[folder, is_recursive]

    def _ask_for_page(self, url: str) -> tuple[dict[str, Any], str | None]:
        """One page of a listing, and the URL of the next."""
        utils = _library().utils
        with _translating(self._address):
            headers = utils.build_hf_headers(token=self._token or False)
            response = utils.get_session().get(url, headers=headers, timeout=TIMEOUT_SECONDS)
            if response.headers.get("X-Error-Code") == "EntryNotFound":  # no such folder
                return {}, None
            utils.hf_raise_for_status(response)
            items = {item["path"]: item for item in response.json()}
            return items, response.links.get("next", {}).get("url")

    def _file(self, item: dict[str, Any]) -> HubFile:
        if not item.get("lfs"):
            return HubFile(item["size"], git_blob_digest(item["size"], item["oid"]))
        if not re.fullmatch("[0-9a-f]{64}", item["lfs"]["oid"]):
            raise Error(f"the Hub hides the digests of {self._address}. {_ACCESS_REMEDY}")
        return HubFile(item["size"], f"sha256:{item['lfs']['oid']}")


def _read_configs(card: HubAddress, token: str | None) -> list[CardConfig] | None:
    """The `configs` of a README or a YAML file, or None if it does not have that key."""
    with closing(open_file(card, token)) as file, file.open() as body:
        text = b"".join(body.chunks).decode("utf-8-sig", "replace")
    if card.path == _README:
        head = re.match(r"(?s)\s*---\s*\n(.*?)\n---\s*(\n|$)", text)
        text = head[1] if head else ""
    try:
        keys = read_yaml(text) or {}
        configs = TypeAdapter(list[CardConfig]).validate_python(keys.get("configs") or [])
    except (ValueError, AttributeError):
        raise Error(
            f"the `configs` in {card} cannot be read. Name another revision, after an @, or give "
            "the files' path without options.config and options.split."
        ) from None
    return configs if "configs" in keys else None


@contextmanager
def _translating(address: HubAddress) -> Iterator[None]:
    """Turn the Hub library's errors into ours."""
    errors = require("huggingface_hub.errors", "hub", "An hf:// source")
    try:
        yield
    except Error:
        raise
    except errors.RevisionNotFoundError:
        raise Error(f"{address}: there is no such branch, tag or commit. Correct it.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        answer = f"{address}: the Hub answered {status}."
        if status in (408, 429) or status >= 500:
            raise TransientError(answer, seconds_to_wait(error.response)) from None
        raise Error(f"{answer} Check its name. {_ACCESS_REMEDY}") from None
    except errors.OfflineModeIsEnabled:
        raise Error(
            f"{address}: HF_HUB_OFFLINE is set. Unset it, or set runtime.offline."
        ) from None
    except errors.HFValidationError:
        raise Error(f"{address} is not a name that the Hub allows. Correct it.") from None
    except Exception as error:  # its HTTP library, and so these errors, change between releases
        raise TransientError(
            f"{address}: the Hub cannot be reached ({type(error).__name__}). Check the network "
            "and HF_ENDPOINT."
        ) from None
