"""Asking the Hub what a data set holds, and where its files are served."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from types import ModuleType

from pydantic import TypeAdapter

from shardmill.base.digests import git_blob_digest
from shardmill.base.errors import Error, TransientError, require
from shardmill.base.yaml_reader import read_yaml
from shardmill.params.addresses import HubAddress, read_variable
from shardmill.params.entry import Entry
from shardmill.sources.fetching.headers import seconds_to_wait
from shardmill.sources.fetching.web_origin import TIMEOUT_SECONDS, WebFile
from shardmill.sources.hub.conventions import CardConfig, converted_configs

_CARD = "README.md"
_CONVERSION = "refs/convert/parquet"
_ACCESS_REMEDY = (
    "If it is gated or private, accept its terms on the Hub, then run `hf auth login` or export "
    "a token as HF_TOKEN."
)


@dataclass(frozen=True)
class HubFile:
    """What the Hub says of one of a data set's files."""

    size: int
    digest: str


@dataclass(frozen=True)
class Snapshot:
    """A data set at one commit, with its files by path."""

    commit: str
    files: dict[str, HubFile]
    configs: list[CardConfig]


def _library() -> ModuleType:
    return require("huggingface_hub", "hub", "An hf:// source")


def token_for(entry: Entry) -> str | None:
    if entry.token_env:
        return read_variable(entry.token_env, "token_env")
    return None if entry.anonymous else _library().get_token()


def open_file(address: HubAddress, token: str | None) -> WebFile:
    """The file, for our own transfer, which resumes, verifies and keeps no second copy."""
    url = _library().hf_hub_url(
        address.repository, address.path, repo_type="dataset", revision=address.revision
    )
    return WebFile(str(address), url, token, _ACCESS_REMEDY)


def take_snapshot(repository: str, revision: str | None, token: str | None) -> Snapshot:
    """List the data set's files at the commit that its address stands for now."""
    hub = _library()
    api, files = hub.HfApi(token=token or False), {}
    with _translating(HubAddress(repository, revision)):
        commit = api.dataset_info(
            repository, revision=revision or "main", timeout=TIMEOUT_SECONDS
        ).sha
        tree = api.list_repo_tree(repository, recursive=True, revision=commit, repo_type="dataset")
        for file in (item for item in tree if isinstance(item, hub.RepoFile)):
            if file.lfs and not re.fullmatch("[0-9a-f]{64}", file.lfs.sha256):
                raise Error(f"the Hub hides the digests of {repository}. {_ACCESS_REMEDY}")
            digest = file.lfs and f"sha256:{file.lfs.sha256}"
            files[file.path] = HubFile(
                file.size, digest or git_blob_digest(file.size, file.blob_id)
            )
    if revision == _CONVERSION:
        return Snapshot(commit, files, converted_configs(files))
    card = HubAddress(repository, commit, _CARD)
    return Snapshot(commit, files, _read_configs(card, token) if _CARD in files else [])


def _read_configs(card: HubAddress, token: str | None) -> list[CardConfig]:
    with closing(open_file(card, token)) as file, file.open() as body:
        text = b"".join(body.chunks).decode("utf-8-sig", "replace")
    head = re.match(r"(?s)\s*---\s*\n(.*?)\n---\s*(\n|$)", text)
    try:
        configs = (head and read_yaml(head[1])) or {}
        return TypeAdapter(list[CardConfig]).validate_python(configs.get("configs") or [])
    except (ValueError, AttributeError):
        raise Error(
            f"the `configs` in {card} cannot be read. Name another revision, after an @."
        ) from None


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
