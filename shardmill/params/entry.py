"""An entry under `sources` in params.yaml."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, StrictBool, model_validator

from shardmill.base.digests import parse_digest
from shardmill.base.errors import suggest
from shardmill.base.values import Value
from shardmill.params.addresses import check_address, check_project_address, is_remote, scheme_of
from shardmill.params.options import Format, Options
from shardmill.params.presets import PRESETS

_FETCH_KEYS = {
    "checksum", "mirrors", "token_env", "endpoint_url", "anonymous", "requester_pays", "format",
    "options",
}  # fmt: skip
_LOCAL_KEYS = {"checksum", "format", "options", "grows"}
_KEYS_BY_KIND = {
    "url": {*_FETCH_KEYS, "grows"},
    "url_env": {*_FETCH_KEYS, "grows"},
    "files": _FETCH_KEYS,
    "preset": {"checksum", "mirrors", "endpoint_url", "anonymous"},
    "generator": {"args", "rows"},
    "dataset": {"rev", "split", "where", "decode", "remote"},
}
ENTRY_KINDS = frozenset(_KEYS_BY_KIND)


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("expected the name of an environment variable, not its value.")
    return name


def _checksums(given: object) -> object:
    if isinstance(given, dict):
        return {str(name): parse_digest(digest) for name, digest in given.items()}
    return None if given is None else parse_digest(given)


def _preset(preset: str) -> str:
    name, slash, part = preset.partition("/")
    if name not in PRESETS:
        raise ValueError(f"there is no preset {name!r}. {suggest(name, PRESETS)}")
    if slash and part not in PRESETS[name].parts:
        raise ValueError(f"{name} has no part {part!r}. {suggest(part, PRESETS[name].parts)}")
    return preset


def _function_name(name: str) -> str:
    module, _, function = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), function)):
        raise ValueError("expected module:function, as in queries:recent_orders.")
    return name


FunctionName = Annotated[str, AfterValidator(_function_name)]


def _endpoint(url: str) -> str:
    if scheme_of(url) not in ("http", "https"):
        raise ValueError("expected a URL such as https://host:port.")
    return url


def _role(name: str) -> str:
    if not name.strip(".") or "/" in name or not name.isprintable():
        raise ValueError("expected a column's name, without '/'.")
    return name


Address = Annotated[str, AfterValidator(check_address)]
Variable = Annotated[str, AfterValidator(_variable_name)]
Role = Annotated[str, AfterValidator(_role)]
Text = Annotated[str, Field(min_length=1)]


class Entry(Value):
    """One source of a split: where its files come from, and how they are fetched and read."""

    url: Address | None = None
    url_env: Variable | None = None
    files: Annotated[dict[Role, Address], Field(min_length=1)] | None = None
    preset: Annotated[str, AfterValidator(_preset)] | None = None
    generator: FunctionName | None = None
    args: dict[str, JsonValue] = Field(default_factory=dict)
    rows: Annotated[int, Field(strict=True, ge=0)] | None = None
    dataset: Annotated[str, AfterValidator(check_project_address)] | None = None
    rev: Text | None = None
    split: Text = "train"
    where: Text | None = None
    decode: dict[Text, Text] = Field(default_factory=dict)
    remote: Address | None = None
    checksum: Annotated[str | dict[str, str] | None, BeforeValidator(_checksums)] = None
    mirrors: tuple[Address, ...] = ()
    token_env: Variable | None = None
    endpoint_url: Annotated[Address, AfterValidator(_endpoint)] | None = None
    anonymous: StrictBool = False
    requester_pays: StrictBool | Annotated[str, Field(min_length=1)] = False
    grows: StrictBool = False
    format: Format | None = None
    options: Options = Field(default_factory=Options)

    @property
    def addresses(self) -> dict[str | None, str]:
        """Each address by its role, which is its key under `files` or else None."""
        if self.url or self.url_env:
            return {None: self.url or f"${self.url_env}"}
        return dict((self.files or {}).items())

    def declared(self, name: str) -> str | None:
        """The digest that `checksum` gives for the file `name`."""
        return self.checksum.get(name) if isinstance(self.checksum, dict) else self.checksum

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        defaults = Entry.model_construct()
        given = {key for key, value in self if value != getattr(defaults, key)}
        kinds = [kind for kind in _KEYS_BY_KIND if kind in given]
        if len(kinds) != 1:
            found = " and ".join(kinds) or "none"
            raise ValueError(f"expected one of {', '.join(_KEYS_BY_KIND)}, but found {found}.")
        if stray := sorted(given - _KEYS_BY_KIND[kinds[0]] - {kinds[0]}):
            raise ValueError(f"{stray[0]} does not apply to {kinds[0]}. Remove it.")
        is_on_hub = "hf" in map(scheme_of, self.addresses.values())
        for key in ("config", "split"):
            if getattr(self.options, key) and not is_on_hub:
                raise ValueError(f"options.{key} applies only to hf:// addresses. Remove it.")
        if self.grows and (self.checksum or is_on_hub):
            fixed = "a checksum" if self.checksum else "the Hub's digest"
            raise ValueError(f"grows does not apply to files that {fixed} covers whole. Remove it.")
        is_local = self.addresses and not any(map(is_remote, self.addresses.values()))
        if is_local and (stray := sorted(given - {kinds[0], *_LOCAL_KEYS})):
            raise ValueError(f"{stray[0]} does not apply to local files. Remove it.")
        return self
