"""Tokenizers that were made elsewhere: a tokenizer.json, a folder from transformers, or a name."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from shardmill.base.errors import Error, require, suggest
from shardmill.columns.text.tokenizer import library
from shardmill.formats.chat_template import ChatTemplate
from shardmill.kinds.kind import ColumnKind

_DEFINITION, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_TEMPLATES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}
_CHAT_FILES = (_CONFIG, "special_tokens_map.json", *_TEMPLATES.values())
# Beside tokenizer.json, these decide which ids transformers gives.
_SETTINGS = (_CONFIG, "special_tokens_map.json", "added_tokens.json", "config.json")
_OLDER_VOCABULARIES = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model")
_CHOICES = (
    "Use `bytes`, `bpe`, the path of a tokenizer.json or of a saved folder, or a Hugging Face name."
)


@dataclass(frozen=True)
class Pretrained:
    """The tokenizer that the keys of the column `column` name.

    transformers loads it, since its classes rebuild much of what a tokenizer.json says. The result
    is pinned, so this happens once for a project and never where rows are encoded.
    """

    params: ColumnKind
    column: str
    root: Path
    offline: bool = False

    @property
    def name(self) -> str:
        return self.params.tokenizer or ""

    @property
    def folder(self) -> Path | None:
        """Its folder, if it is a saved one or the tokenizer.json of one.

        A folder that only happens to have a Hub model's name does not count.
        """
        path = self.root / self.name
        if self.name.endswith(".json"):
            is_in_folder = path.name == _DEFINITION and (path.parent / _CONFIG).is_file()
            return path.parent if is_in_folder else None
        is_saved = (path / _DEFINITION).is_file() or (path / _CONFIG).is_file()
        return path if is_saved or self.name.startswith((".", "/")) else None

    @property
    def is_bare(self) -> bool:
        """Whether it is a tokenizer.json with no settings beside it, which is used as it is."""
        if folder := self.folder:
            return not any((folder / name).is_file() for name in _SETTINGS)
        return self.name.endswith(".json")

    def files(self) -> list[Path]:
        """List the files on this machine that it and its chat template are read from."""
        return list(dict.fromkeys([*self._tokenizer_files(), *self._template_files()]))

    def digest(self) -> str | None:
        """Hash the files on this machine that decide its ids."""
        return _digest(self._tokenizer_files())

    def definition_digest(self) -> str | None:
        """Hash its tokenizer.json alone, if that is on this machine."""
        return _digest([path for path in self._tokenizer_files() if path == self._definition_path])

    def template_digest(self) -> str | None:
        """Hash the files on this machine that decide how a chat is rendered."""
        return _digest(self._template_files())

    def definition(self) -> str:
        """Give the text of a tokenizer.json that encodes as transformers does."""
        if self.is_bare:
            return self._bare_definition()
        self._set_language()
        return self._loaded.backend_tokenizer.to_str()

    def pad_id(self) -> int | None:
        """Give the id that it pads with: 0 if it has no pad token, and None without settings."""
        return None if self.is_bare else self._loaded.pad_token_id or 0

    def chat_template(self) -> str:
        """Give its chat template, or the column's own, as a ChatTemplate's text."""
        from jinja2 import TemplateSyntaxError

        from shardmill.columns.text.template import Template

        templates = self._templates()
        special_tokens = {} if self.is_bare else self._loaded.special_tokens_map
        stored = ChatTemplate(
            template=templates["default"],
            tool_template=templates.get("tool_use"),
            special_tokens={k: v for k, v in sorted(special_tokens.items()) if isinstance(v, str)},
            day=_today() if "strftime_now" in "".join(templates.values()) else None,
        )
        try:
            Template(stored)
        except TemplateSyntaxError as error:
            whose = self._template_place if self.params.template_file else self._place
            raise Error(
                f"{whose}: correct its chat template, line {error.lineno}: {error.message}"
            ) from None
        if self.is_bare and ("bos_token" in stored.template or "eos_token" in stored.template):
            raise Error(
                f"{self._place} does not say what the template's bos_token and eos_token are. "
                f"Name a folder that also has its {_CONFIG}."
            )
        return stored.to_bytes().decode()

    @property
    def _place(self) -> str:
        return f"columns.{self.column}.tokenizer: {self.name!r}"

    @property
    def _template_place(self) -> str:
        return f"columns.{self.column}.template: {self.params.template_file!r}"

    @property
    def _definition_path(self) -> Path:
        return self.folder / _DEFINITION if self.folder else self.root / self.name

    def _tokenizer_files(self) -> list[Path]:
        if self.is_bare:
            return _existing([self._definition_path])
        if not (folder := self.folder):
            return []
        vocabularies = [_DEFINITION] if self._definition_path.is_file() else _OLDER_VOCABULARIES
        return _existing([folder / name for name in (*vocabularies, *_SETTINGS)])

    def _template_files(self) -> list[Path]:
        paths = [self.folder / name for name in _CHAT_FILES] if self.folder else []
        if self.params.template_file:
            paths.append(self.root / self.params.template_file)
        return _existing(paths)

    def _bare_definition(self) -> str:
        tokenizers, path = library(), self._definition_path
        if self.params.language:
            raise self._no_languages()
        try:
            return tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig")).to_str()
        except Exception as error:  # the library raises plain Exception
            raise Error(
                f"columns.{self.column}.tokenizer: {path} cannot be read as a tokenizer.json "
                f"({error}). Give its path from the project's folder."
            ) from None

    @cached_property
    def _loaded(self) -> Any:
        """The tokenizer as transformers loads it. No code that comes with it is run."""
        if not self.folder:
            self._download_settings()
        transformers = require("transformers", "tokenizers", "A pretrained tokenizer")
        try:
            loaded = transformers.AutoTokenizer.from_pretrained(
                self.folder or self.name, trust_remote_code=False
            )
        except Exception as error:  # its classes raise errors of many types
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise Error(
                f"{self._place} cannot be loaded by transformers ({cause}). To use its "
                f"{_DEFINITION} as it is, name a copy that has no {_CONFIG} beside it."
            ) from None
        if not hasattr(loaded, "backend_tokenizer"):
            raise Error(
                f"{self._place} is a {type(loaded).__name__}, which has no {_DEFINITION} to pin. "
                "Encode the text in rows.map, and declare the ids as a sequence."
            )
        # Where the vocabulary's file is missing, transformers makes an empty one without a word.
        if self.folder and {path.name for path in self._tokenizer_files()} <= set(_SETTINGS):
            raise Error(f"{self._place} has no {_DEFINITION}. Save it with save_pretrained.")
        return loaded

    def _download_settings(self) -> None:
        """Fetch its files ahead of transformers, which takes an outage for an absent file."""
        if self.offline:
            raise Error(
                f"{self._place} is not in columns.lock, and runtime.offline is set. {_CHOICES}"
            )
        hub = require("huggingface_hub", "tokenizers", "A tokenizer from Hugging Face")
        for name in dict.fromkeys((_DEFINITION, *_SETTINGS, *_CHAT_FILES)):
            try:
                hub.hf_hub_download(self.name, name)
            except Exception as error:  # the hub client's errors share no base class
                code = _status(error)
                is_absent = isinstance(error, hub.errors.EntryNotFoundError) and (
                    code == 404 or hub.constants.HF_HUB_OFFLINE
                )
                if is_absent and name != _DEFINITION:
                    continue
                cause = f"it answered {code} for {name}" if code else type(error).__name__
                raise Error(
                    f"{self._place} could not be fetched from Hugging Face ({cause}). Check the "
                    f"name and the network; a gated model also needs `hf auth login`. {_CHOICES}"
                ) from None

    def _set_language(self) -> None:
        """Make a translation model's tokenizer mark each text with the column's language."""
        loaded, language = self._loaded, self.params.language
        translates = hasattr(loaded, "set_tgt_lang_special_tokens")
        if language is None:
            if translates:
                raise Error(
                    f"{self._place} marks each text with its language, and cannot know this "
                    "column's. Give the code as src_lang if the model reads the column, or as "
                    "tgt_lang if it writes it."
                )
            return
        if not translates:
            raise self._no_languages()
        key, code = language
        if code not in loaded.get_vocab():
            hint = suggest(code, loaded.get_added_vocab())
            raise Error(f"columns.{self.column}.{key}: {code!r} is not one of its codes. {hint}")
        if key == "tgt_lang":
            loaded.set_tgt_lang_special_tokens(code)
        else:
            loaded.set_src_lang_special_tokens(code)

    def _no_languages(self) -> Error:
        return Error(f"{self._place} has no language codes. Remove src_lang and tgt_lang.")

    def _templates(self) -> dict[str, str]:
        """Read its chat templates, by transformers' names for them."""
        if own := self.params.template_file:
            try:
                return {"default": (self.root / own).read_text("utf-8-sig")}
            except (OSError, UnicodeDecodeError) as error:
                raise Error(
                    f"{self._template_place} cannot be read ({type(error).__name__}). Give the "
                    "path of a Jinja file in UTF-8, from the project's folder."
                ) from None
        if not self.is_bare:
            found = self._loaded.chat_template or {}
        elif folder := self.folder:
            paths = {kind: folder / name for kind, name in _TEMPLATES.items()}
            found = {kind: p.read_text("utf-8-sig") for kind, p in paths.items() if p.is_file()}
        else:
            found = {}
        templates = {"default": found} if isinstance(found, str) else found
        if "default" not in templates and self.params.has_prompt:
            return {"default": ""}  # its rows may be plain text, which needs none
        if "default" not in templates:
            raise Error(
                f"{self._place} has no chat template. Name a chat model's tokenizer, or give the "
                "path of a Jinja file as `template`."
            )
        return templates


def _existing(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.is_file()]


def _digest(paths: list[Path]) -> str | None:
    content = b"\0".join(path.read_bytes() for path in paths)
    return hashlib.sha256(content).hexdigest() if paths else None


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
