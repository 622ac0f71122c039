"""Finding bytes by content address: on this machine first, then on the remote."""

import io
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.file_state import settled_state, state_of
from shardmill.base.sizes import format_size
from shardmill.formats.dvc_files import (
    LISTING_SUFFIX,
    list_folder,
    md5_of,
    md5_of_file,
    object_key,
    read_listing,
)
from shardmill.formats.manifest import File
from shardmill.project import STORE
from shardmill.revisions import local_blocks, streaming
from shardmill.revisions.cache import Cache
from shardmill.revisions.streaming import BlockSpan, CorruptObject
from shardmill.storage.interface import MissingObject, NoWayToRemote
from shardmill.storage.remote import Remote

log = logging.getLogger(__name__)


@dataclass
class Objects:
    """The places where a project's files may be. Holds no descriptor, lock or thread."""

    workspace: Path | None
    dvc_cache: Path | None
    remote: Remote | None
    cache: Cache
    has_streamed: bool = field(default=False, repr=False)
    _checked: set[str] = field(default_factory=set, repr=False)
    _reported: set[str] = field(default_factory=set, repr=False)

    def read(self, address: str, name: str) -> bytes:
        """A whole object, verified. `name` is its path in the project."""
        damage = None
        for path in self._by_name(address, name):
            with suppress(OSError, ValueError):
                content = Path(path).read_bytes()
                if md5_of(content) == address[:32]:
                    self._note_use(path, address, damage)
                    return content
                damage = damage or self._damage(path, address, name, "its MD5 differs")
        if remade := self._remake(address, name):
            return remade
        with self._asking_remote(address, name, damage) as remote:
            streaming.fetch_object(remote, address, name, fetched := io.BytesIO())
        self.cache.put(address, content := fetched.getvalue())
        self.cache.settle()
        return content

    def listing(self, address: str, name: str) -> dict[str, str]:
        return read_listing(self.read(address, name), f"The listing of {name}")

    def path(self, file: File) -> Path:
        """A local file with this content, fetched whole if need be."""
        found, damage = self._whole_copy(file)
        if found:
            return found
        with self._asking_remote(file.md5, file.path, damage) as remote:
            self.require_room(file.size, file.path)
            with self.cache.fetch_lock(file.md5):
                if found := self._whole_copy(file)[0]:
                    return found
                try:
                    with (
                        self.cache.writing(file.md5, file.size) as temporary,
                        open(temporary, "wb") as out,
                    ):
                        streaming.fetch_object(remote, file.md5, file.path, out)
                except OSError as error:
                    raise Error(
                        f"{file.path} cannot be kept in {self.cache.folder}: {error.strerror}. "
                        "Free some space, or choose another cache_dir."
                    ) from None
        self.cache.settle()
        return Path(self.cache.path(file.md5))

    def unchecked_path(self, file: File) -> Path:
        """The first local file of this name and size, or else `path`."""
        if found := next(self._copies(file), None):
            self._note_use(found, file.md5, None)
        return Path(found) if found else self.path(file)

    def is_local(self, file: File) -> bool:
        """Whether the project holds the file, going by its size."""
        return any(path != self.cache.path(file.md5) for path in self._copies(file))

    def require_remote(self) -> Remote:
        if self.remote is None:
            raise Error("DVC has no default remote. Add one with `dvc remote add -d NAME URL`.")
        return self.remote

    def require_room(self, size: int, what: str) -> None:
        if size > self.cache.capacity:
            raise Error(
                f"{what} ({format_size(size)}) will not fit the cache of "
                f"{format_size(self.cache.limit)}. Raise cache_size, or run `dvc pull`."
            )

    def read_spans(self, spans: Sequence[BlockSpan]) -> list[memoryview]:
        """The spans' bytes, each checked against its checksum where it then lies."""
        contents: dict[int, memoryview] = {}
        damages = {
            address: self._read_local(wanted, contents)
            for address, wanted in _by_file(spans).items()
        }
        for i, span in enumerate(spans):
            if i not in contents:
                self.has_streamed = True
                if content := streaming.cached_span(self.cache, span):
                    contents[i] = content
        if missing := [i for i in range(len(spans)) if i not in contents]:
            files = [spans[i].file for i in missing]
            file = next((file for file in files if damages[file.md5]), files[0])
            with self._asking_remote(file.md5, file.path, damages[file.md5]) as remote:
                fetched = streaming.fetch_spans(remote, self.cache, [spans[i] for i in missing])
            contents.update(zip(missing, fetched, strict=True))
        return [contents[i] for i in range(len(spans))]

    def prefetch(self, spans: Sequence[BlockSpan]) -> None:
        """Asks the system to bring those spans that are local into its own cache."""
        for wanted in _by_file(spans).values():
            some = list(wanted.values())
            if path := next(self._copies(some[0].file), None):
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    local_blocks.prefetch(file.fileno(), some)

    def _read_local(
        self, wanted: dict[int, BlockSpan], contents: dict[int, memoryview]
    ) -> str | None:
        """Fill `contents` with the wanted spans of one file. Returns the damage met, if any."""
        file, damage = next(iter(wanted.values())).file, None
        for path in self._by_name(file.md5, file.path):
            try:
                size, found = local_blocks.read(path, wanted)
            except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
                continue
            contents.update(found)
            if not (wanted := {i: span for i, span in wanted.items() if i not in found}):
                self._note_use(path, file.md5, damage)
                break
            offset = next(iter(wanted.values())).offset
            cause = f"the block at byte {offset:,} fails its checksum"
            if size != file.size:
                cause = f"it has {size:,} bytes, not {file.size:,}"
            damage = damage or self._damage(path, file.md5, file.path, cause)
        return damage

    def _whole_copy(self, file: File) -> tuple[Path | None, str | None]:
        damage = None
        for path in self._by_name(file.md5, file.path):
            with suppress(OSError, ValueError):
                if (size := os.stat(path).st_size) != file.size:
                    cause = f"it has {size:,} bytes, not {file.size:,}"
                elif not self._has_md5(path, file.md5):
                    cause = "its MD5 differs"
                else:
                    self._note_use(path, file.md5, damage)
                    return Path(path), None
                damage = damage or self._damage(path, file.md5, file.path, cause)
        return None, damage

    def _has_md5(self, path: str, md5: str) -> bool:
        """Whether the file has this digest. One that had it is read again only if it changes."""
        started, status = time.time_ns(), os.stat(path)
        verdict = f"{md5} {state_of(status)}"
        if verdict in self._checked or self.cache.note_on(path) == verdict:
            return True
        if md5_of_file(Path(path)) != md5:
            return False
        if settled_state(status, started):
            self._checked.add(verdict)  # which serves even if the cache is read-only
            self.cache.put_note(path, verdict)
        return True

    def _in_dvc_cache(self, address: str) -> str | None:
        return f"{self.dvc_cache}/{object_key(address)}" if self.dvc_cache else None

    def _by_name(self, address: str, name: str) -> Iterator[str]:
        if in_dvc_cache := self._in_dvc_cache(address):
            yield in_dvc_cache
        if self.workspace:
            yield f"{self.workspace}/{name}"
            yield f"{self.workspace}/{STORE}/{object_key(address)}"
        yield self.cache.path(address)

    def _copies(self, file: File) -> Iterator[str]:
        for path in self._by_name(file.md5, file.path):
            with suppress(OSError, ValueError):
                if os.stat(path).st_size == file.size:
                    yield path

    def _remake(self, address: str, name: str) -> bytes | None:
        """A listing that DVC's cache lacks, from the folder itself."""
        if self.workspace and address.endswith(LISTING_SUFFIX) and (self.workspace / name).is_dir():
            with suppress(OSError):
                content = list_folder(self.workspace / name)
                return content if md5_of(content) == address[:32] else None
        return None

    def _damage(self, path: str, address: str, name: str, cause: str) -> str | None:
        """What to say of a copy that differs. Beside DVC, the workspace may be another revision."""
        is_meant = path == (self._in_dvc_cache(address) or f"{self.workspace}/{name}")
        return f"{name} is corrupt, at {path}: {cause}." if is_meant else None

    def _note_use(self, path: str, address: str, damage: str | None) -> None:
        if path == self.cache.path(address):
            self.cache.touch(address)
        if self.dvc_cache:
            self._report(damage)

    def _report(self, damage: str | None) -> None:
        if damage and damage not in self._reported:
            self._reported.add(damage)
            log.warning("%s Using another copy; `shardmill verify --repair` mends it.", damage)

    @contextmanager
    def _asking_remote(self, address: str, name: str, damage: str | None) -> Iterator[Remote]:
        try:
            if self.remote is None:
                raise MissingObject(f"{name} ({address}) is not here, and DVC has no remote")
            yield self.remote
        except MissingObject as error:
            if damage:
                raise CorruptObject(f"{damage} Run `shardmill verify --repair`.") from None
            if isinstance(error, NoWayToRemote):
                raise
            raise MissingObject(
                f"Data of this revision is missing: {error}. Run `dvc push` where it was built, "
                "or `shardmill verify --all --remote --repair` there for an earlier revision. "
                "`shardmill gc` may have removed it. If the revision is checked out here and you "
                "have its sources, `dvc repro` builds it again."
            ) from None
        self._report(damage)


def _by_file(spans: Sequence[BlockSpan]) -> dict[str, dict[int, BlockSpan]]:
    """Groups spans by their file's address, each under its position."""
    by_file: dict[str, dict[int, BlockSpan]] = defaultdict(dict)
    for i, span in enumerate(spans):
        by_file[span.file.md5][i] = span
    return by_file
