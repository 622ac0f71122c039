"""The last build's downloads in DVC's cache, which outlive data/downloads and their sources."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.formats import dvc_files
from shardmill.project import DOWNLOADS, DVC_LOCK, Project, dvc_root


@dataclass(frozen=True)
class CachedDownloads:
    """Files are named by their path below data/downloads."""

    project: Project

    def path(self, name: str) -> Path | None:
        folder, addresses = self._listing
        return folder / dvc_files.object_key(addresses[name]) if name in addresses else None

    def discard_if_damaged(self, name: str) -> None:
        """DVC trusts its cache, and would link the damaged copy over a good one."""
        path = self.path(name)
        if path and path.is_file() and dvc_files.md5_of_file(path) != self._listing[1][name]:
            path.unlink()

    @cached_property
    def _listing(self) -> tuple[Path, dict[str, str]]:
        from shardmill.storage.dvc_config import DvcConfig

        if (root := dvc_root(self.project)) is None:
            return Path(), {}
        try:
            folder = DvcConfig.of_repository(root / ".dvc").cache_folder(root / ".dvc")
            lock = (self.project / DVC_LOCK).read_bytes()
            address = dvc_files.read_addresses(lock, DVC_LOCK)[DOWNLOADS]
            listing = (folder / dvc_files.object_key(address)).read_bytes()
            return folder, dvc_files.read_listing(listing, address)
        except (OSError, KeyError, Error):
            return Path(), {}  # nothing was built or pulled; the source itself is still there
