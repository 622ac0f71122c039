"""Tokenizers that were made elsewhere: a tokenizer.json, a folder from transformers, or a name."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from shardmill.base.errors import Error, require
from shardmill.columns.text.tokenizer import library
from shardmill.formats.chat_template import ChatTemplate

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_DEFINITION, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
_TEMPLATES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
_CHAT_FILES = (_CONFIG, _SPECIAL_TOKENS, *_TEMPLATES.values())
_SAVE = "Load it in transformers, call save_pretrained, and name that folder"


@dataclass(frozen=True)
class Pretrained:
    """The tokenizer that the `tokenizer` key of `column` names."""

    name: str
    column: str
    root: Path
    offline: bool = False

    @property
    def folder(self) -> Path | None:
        """Its folder, if it is a saved one.

        A folder that only happens to have a Hub model's name does not count.
        """
        path = self.root / self.name
        is_saved = (path / _DEFINITION).is_file() or (path / _CONFIG).is_file()
        is_path = self.name.startswith((".", "/")) and not self.name.endswith(".json")
        return path if is_saved or is_path else None

    def files(self) -> list[Path]:
        """List the files on this machine that it is read from."""
        if folder := self.folder:
            paths = [folder / name for name in (_DEFINITION, *_CHAT_FILES)]
        else:
            paths = [self.root / self.name] if self.name.endswith(".json") else []
        return [path for path in paths if path.is_file()]

    def digest(self, of_template: bool = False) -> str | None:
        paths = [p for p in self.files() if of_template != (p == self._definition_path)]
        content = b"\0".join(path.read_bytes() for path in paths)
        return hashlib.sha256(content).hexdigest() if paths else None

    def definition(self) -> str:
        """Read the text of its tokenizer.json."""
        tokenizers, path = library(), self._definition_path
        if path is None:
            return self._fetched(lambda: tokenizers.Tokenizer.from_pretrained(self.name).to_str())
        try:
            return tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig")).to_str()
        except Exception as error:  # the library raises plain Exception
            raise Error(
                f"columns.{self.column}.tokenizer: {path} cannot be read as a tokenizer.json "
                f"({error}). Give its path from the project's folder."
            ) from None

    def chat_template(self, definition: str) -> str:
        """Read its chat template from where transformers looks, as a ChatTemplate's text."""
        if folder := self.folder:
            paths = {name: folder / name for name in _CHAT_FILES if (folder / name).is_file()}
        elif self._definition_path is None:
            paths = self._fetched(lambda: dict(_downloads(self.name)))
        else:
            raise Error(f"{self._place} holds no chat template. Name the tokenizer's folder.")
        try:
            config, templates = _read_settings(paths)
        except (ValueError, TypeError, LookupError) as error:
            raise Error(f"{self._place} has damaged settings ({error}). {_SAVE}.") from None
        if "default" not in templates:
            raise Error(
                f"{self._place} has no chat template. Name a chat model's tokenizer, or a saved "
                f"folder to which you have added {_TEMPLATES['default']}."
            )
        stored = ChatTemplate(
            template=templates["default"],
            tool_template=templates.get("tool_use"),
            special_tokens=_special_tokens(config),
            day=_today() if "strftime_now" in "".join(templates.values()) else None,
        )
        self._check(stored, config, definition)
        return stored.to_bytes().decode()

    @property
    def _place(self) -> str:
        return f"columns.{self.column}.tokenizer: {self.name!r}"

    @property
    def _definition_path(self) -> Path | None:
        if folder := self.folder:
            return folder / _DEFINITION
        return self.root / self.name if self.name.endswith(".json") else None

    def _fetched(self, fetch: Callable[[], _T]) -> _T:
        """Call `fetch`, which asks Hugging Face, and explain a failure."""
        remedy = (
            "Use `bytes`, `bpe`, the path of a tokenizer.json or of a saved folder, or a Hugging "
            "Face name."
        )
        if self.offline:
            raise Error(
                f"{self._place} is not in columns.lock, and runtime.offline is set. {remedy}"
            )
        try:
            return fetch()
        except Exception as error:  # the hub client's errors share no base class
            cause = f"it answered {code}" if (code := _status(error)) else type(error).__name__
            raise Error(
                f"{self._place} could not be fetched from Hugging Face ({cause}). Check the name "
                f"and the network; a gated model also needs `hf auth login`. {remedy}"
            ) from None

    def _check(self, stored: ChatTemplate, config: dict[str, Any], definition: str) -> None:
        """Say where transformers, which also has its classes' defaults, would do otherwise."""
        from jinja2 import TemplateSyntaxError

        from shardmill.columns.text.chat import ChatRenderer

        try:
            ChatRenderer(stored)
        except TemplateSyntaxError as error:
            raise Error(
                f"{self._place}: correct its chat template, line {error.lineno}: {error.message}"
            ) from None
        for token in ("bos_token", "eos_token"):
            if token in stored.template and token not in config:
                log.warning(
                    "%s does not say what its template's %s is. %s.", self._place, token, _SAVE
                )
        splitter = json.loads(definition)["pre_tokenizer"] or {}
        if "GPT2" in str(config.get("tokenizer_class")) and splitter.get("type") == "Sequence":
            log.warning(
                "%s is used as it was published, but transformers 5 may split text by GPT-2's rule "
                "alone, which changes some ids. To get exactly its ids: %s.", self._place, _SAVE,
            )  # fmt: skip


def _downloads(model: str) -> Iterator[tuple[str, Path]]:
    """Download the chat files that a model has.

    They are asked for by name, as some mirrors list none.
    """
    hub = require("huggingface_hub", "tokenizers", "A chat template")
    for name in _CHAT_FILES:
        try:
            yield name, Path(hub.hf_hub_download(model, name))
        except hub.errors.EntryNotFoundError as error:
            # An outage raises this too, and must not pass for a model without that file.
            if _status(error) != 404 and not hub.constants.HF_HUB_OFFLINE:
                raise


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)


def _read_settings(paths: dict[str, Path]) -> tuple[dict[str, Any], dict[str, str]]:
    """Read a tokenizer's settings, and its chat templates by name."""
    texts = {name: path.read_text("utf-8-sig") for name, path in paths.items()}
    config = json.loads(texts.get(_SPECIAL_TOKENS, "{}")) | json.loads(texts.get(_CONFIG, "{}"))
    inline = config.get("chat_template") or []
    named = (
        {"default": inline}
        if isinstance(inline, str)
        else {t["name"]: t["template"] for t in inline}
    )
    return config, {kind: texts[n] for kind, n in _TEMPLATES.items() if n in texts} or named


def _special_tokens(config: dict[str, Any]) -> dict[str, str]:
    extra = config.get("extra_special_tokens")
    named = {key: value for key, value in config.items() if key.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    texts = {key: v.get("content") if isinstance(v, dict) else v for key, v in named.items()}
    return {key: text for key, text in sorted(texts.items()) if isinstance(text, str)}


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
