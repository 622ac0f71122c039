"""Addresses: local paths, URLs, Hub data sets, and `$NAME` for a URL in the environment."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from shardmill.base.errors import Error
from shardmill.base.git import without_secrets

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_SECRET_PARAMETER = re.compile(
    r"(.*[-_])?(sig|signature|credential|key|auth|jwt|pwd)|.*(token|secret|password|apikey)"
    r"|awsaccesskeyid",
    re.IGNORECASE,
)
BUCKET_SCHEMES = ("s3", "gs", "az", "azure")
_REMOTE = ("http", "https", *BUCKET_SCHEMES)
_HUB = re.compile(
    r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(.*))?"
)


@dataclass(frozen=True)
class HubAddress:
    """A data set on the Hugging Face Hub, or a path or a glob within it."""

    repository: str
    revision: str | None = None
    path: str = ""

    @classmethod
    def parse(cls, address: str) -> Self:
        if not (match := _HUB.fullmatch(address)):
            raise ValueError(
                "expected hf://datasets/ORG/NAME, and then perhaps @REVISION or /PATH."
            )
        return cls(match[1], match[2] and unquote(match[2]), (match[3] or "").strip("/"))

    def __str__(self) -> str:
        revision = self.revision and f"@{quote(self.revision, safe='')}"
        return f"hf://datasets/{self.repository}{revision or ''}/{self.path}".rstrip("/")


def scheme_of(address: str) -> str | None:
    match = _SCHEME.match(address)
    return match[1].lower() if match else None


def is_bucket(address: str) -> bool:
    return scheme_of(address) in BUCKET_SCHEMES


def is_remote(address: str) -> bool:
    return address.startswith("$") or scheme_of(address) in (*_REMOTE, "hf")


def check_address(address: str) -> str:
    """Validate an address in params.yaml. The messages never repeat it: it may hold a secret."""
    address = address.strip()
    scheme = scheme_of(address)
    if not address or not address.isprintable():
        raise ValueError("expected a path or a URL, on one line.")
    if address.startswith("$"):
        raise ValueError("variables are not expanded here. Name one with `url_env: NAME`.")
    if scheme in (None, "file"):
        return address
    if scheme == "hf":
        HubAddress.parse(address)
        return address
    if scheme not in _REMOTE:
        raise ValueError(
            f"{scheme}:// is not supported. Use a path, http(s)://, s3://, gs://, az:// or "
            "hf://, or a generator."
        )
    address = scheme + address[len(scheme) :]
    host = re.split(r"[/?#]", address.partition("://")[2])[0]
    query = "" if scheme == "s3" else address.partition("?")[2]
    if "@" in host or any(_SECRET_PARAMETER.fullmatch(key) for key, _ in parse_qsl(query)):
        raise ValueError(
            "this URL holds credentials, which DVC would copy into dvc.lock. Put the URL in an "
            "environment variable and name it with url_env, or use token_env."
        )
    if not _has_host(address):
        raise ValueError("this URL has no valid host and port. Correct it.")
    return address


def is_git_address(address: str) -> bool:
    return bool(scheme_of(address) or re.match(r"[\w.-]+@[\w.-]+:", address))


def check_project_address(address: str) -> str:
    """Validate a project's folder or Git URL. The messages never repeat it either."""
    address = address.strip()
    if not address or not address.isprintable() or address.startswith("$"):
        raise ValueError("expected a project's folder or Git URL, on one line.")
    if scheme_of(address) and (without_secrets(address) != address or "?" in address):
        raise ValueError(
            "this URL holds credentials, which DVC would copy into dvc.lock. Leave them out, and "
            "let Git supply them, from an SSH key or a credential helper."
        )
    return address


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def reveal(address: str) -> str:
    """The URL behind `$NAME` or `$NAME/file`. It is for requests only, never for messages."""
    if not address.startswith("$"):
        return address
    variable, _, name = address[1:].partition("/")
    url = read_variable(variable, "url_env")
    if scheme_of(url) not in _REMOTE or not _has_host(url):
        raise Error(f"${variable}, which url_env names, should hold an http(s):// or a bucket URL.")
    return f"{split_glob(url)[0].rstrip('/')}/{name}" if name else url


def read_variable(name: str, key: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise Error(f"The environment variable {name}, which {key} names, is not set. Export it.")
    if not (value.isprintable() and (key == "url_env" or value.isascii())):
        raise Error(f"The environment variable {name} holds a line break or odd characters.")
    return value


def split_glob(address: str) -> tuple[str, str]:
    """The folders before the first wildcard, with their last slash, and the pattern after."""
    wildcard = re.search(r"[*?\[]", address)
    if not wildcard:
        return address, ""
    cut = address.rfind("/", 0, wildcard.start()) + 1
    return address[:cut], address[cut:]


def file_name(url: str) -> str:
    """The last part of a URL's path."""
    path = url if is_bucket(url) else unquote(urlsplit(url).path)
    name = path.rstrip("/").rpartition("/")[2]
    return "download" if name in ("", ".", "..") else name


def plain_path(address: str) -> str:
    return unquote(urlsplit(address).path) if scheme_of(address) == "file" else address


def local_path(root: Path, address: str) -> Path:
    """Relative paths start at the project, whatever the working directory."""
    return root / os.path.expanduser(plain_path(address))


def is_hidden(name: str) -> bool:
    """Whether folders, globs and prefixes leave out this file or folder."""
    return name.startswith(".") or name == "__MACOSX" or name.endswith(".dvc")
