"""DVC's settings, read without importing DVC: where its cache and its remotes are."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from configobj import ConfigObj, ConfigObjError
from platformdirs import site_config_dir, user_config_dir

from shardmill.base.errors import Error, suggest
from shardmill.base.git import redact
from shardmill.params.addresses import is_bucket
from shardmill.storage.remote import Remote

_PATH_KEYS = {"dir", "url", "credentialpath", "configpath"}


@dataclass
class DvcConfig:
    """DVC's settings, by section. A remote's is named as in the file: `remote "name"`."""

    sections: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)

    @classmethod
    def of_machine(cls) -> "DvcConfig":
        config = cls()
        system = os.getenv("DVC_SYSTEM_CONFIG_DIR") or site_config_dir("dvc", "iterative")
        user = os.getenv("DVC_GLOBAL_CONFIG_DIR") or user_config_dir("dvc", "iterative")
        config.add_file(Path(system, "config"))
        config.add_file(Path(user, "config"))
        return config

    @classmethod
    def of_repository(cls, dvc_folder: Path) -> "DvcConfig":
        config = cls.of_machine()
        config.add_file(dvc_folder / "config")
        config.add_file(dvc_folder / "config.local")
        return config

    def add_file(self, path: Path) -> None:
        if os.path.isfile(path):
            self.add(path.read_bytes(), str(path), path.parent)

    def add(self, content: bytes, name: str, folder: Path | None) -> None:
        """Override the settings so far. Relative paths start at `folder`, where there is one."""
        try:
            parsed = ConfigObj(content.decode("utf-8-sig").splitlines(), interpolation=False)
        except (ConfigObjError, UnicodeDecodeError) as error:
            # The parser's own message quotes the line, which may hold a secret.
            first = (getattr(error, "errors", None) or [error])[0]
            line = f", line {first.line_number}" if getattr(first, "line_number", None) else ""
            raise Error(f"{name}{line} is not a valid DVC config. Correct it there.") from None
        for title in parsed.sections:
            remote = re.fullmatch(r'\s*remote\s*"(.*)"\s*', title)
            section = self.sections.setdefault(f'remote "{remote[1]}"' if remote else title, {})
            for key in parsed[title].scalars:
                value = str(parsed[title][key])
                if key.lower() in _PATH_KEYS and "://" not in value:
                    value = os.path.normpath(os.path.join(folder or "", os.path.expanduser(value)))
                section[key.lower()] = value

    def cache_folder(self, dvc_folder: Path) -> Path:
        return Path(self.sections.get("cache", {}).get("dir") or dvc_folder / "cache")

    def remote(self, choice: str | None = None) -> Remote | None:
        """The remote with this name or address, by default DVC's default one."""
        name = choice or self.sections.get("core", {}).get("remote")
        if not name:
            return None
        if settings := self._settings(name):
            return replace(_remote_from(settings), name=name)
        if choice and ("://" in choice or os.path.isdir(choice)):
            return _remote_from({"url": choice if "://" in choice else os.path.abspath(choice)})
        names = [title[8:-1] for title in self.sections if title.startswith('remote "')]
        problem = f"DVC has no remote named {name!r}. {suggest(name, names)}"
        if choice:
            raise Error(problem)
        return Remote(name, problem=problem)

    def _settings(self, name: str, depth: int = 0) -> dict[str, str]:
        settings = self.sections.get(f'remote "{name}"') or self.sections.get(
            f'remote "{name.lower()}"', {}
        )
        within = re.fullmatch(r"remote://([^/]+)(.*)", settings.get("url", ""))
        if within and depth < 10 and "url" in (base := self._settings(within[1], depth + 1)):
            return {**base, **settings, "url": base["url"].rstrip("/") + within[2]}
        return settings


def _remote_from(settings: dict[str, str]) -> Remote:
    url = settings.get("url", "")
    if os.path.isabs(url):
        return Remote(url)
    if is_bucket(url) and settings.get("version_aware", "").lower() != "true":
        return Remote(url.rstrip("/"), settings)
    if "://" in url:
        problem = (
            f"The DVC remote {redact(url)} cannot be streamed from: shardmill reads folders, S3, "
            "GCS and Azure, without version_aware. Run `dvc pull` in a clone, and open that clone."
        )
    else:
        problem = (
            f"The DVC remote is the relative path {url!r}, which means nothing on this machine. "
            "Give its folder or its bucket's address as `remote`."
        )
    return Remote(redact(url), problem=problem)
