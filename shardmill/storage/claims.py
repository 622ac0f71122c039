"""The claims in one DVC remote or cache, and removing objects without breaking any.

A refresh writes its claim and then looks for removals. A `gc` announces its removal and then
reads the claims. So whichever comes second sees the other, and no lock is needed.
"""

import logging
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from shardmill.formats.claim import CLAIMS_FOLDER, Claim, Removal
from shardmill.formats.dvc_files import LISTING_SUFFIX
from shardmill.storage.interface import MissingObject
from shardmill.storage.remote import Remote
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)

_CLAIMS = f"{CLAIMS_FOLDER}/claims/"
_REMOVALS = f"{CLAIMS_FOLDER}/removals/"
_CONNECTIONS = 8
_REMOVED_AT_ONCE = 1000
# An announcement that stands for this long is that of a killed `gc`: a live one renews it.
LEASE_SECONDS = 60.0


class Claims:
    """The claims in `place`. A claim is read once for each version of it."""

    def __init__(self, place: Remote) -> None:
        self.place = place
        self._read: dict[tuple[str, str | None], Claim | None] = {}

    def all(self, repository: str | None = None) -> list[Claim]:
        """Read the claims of one repository, or of all."""
        # A listing is no snapshot: it can miss both a push's claim and the tag's that replaces it.
        while True:
            versions = self._list(f"{_CLAIMS}{repository}/" if repository else _CLAIMS)
            unread = [entry for entry in versions.items() if entry not in self._read]
            if not unread:
                return [claim for entry in versions.items() if (claim := self._read[entry])]
            with ThreadPoolExecutor(_CONNECTIONS) as pool:
                claims = pool.map(self._read_claim, [key for key, _ in unread])
                self._read.update(zip(unread, claims, strict=True))

    def create(self, claim: Claim) -> bool:
        """Write the claim unless its name is taken. True if the name holds this claim now."""
        return with_retries(partial(self.place.storage.create, _key(claim), claim.to_bytes()))

    def holds(self, claim: Claim) -> bool:
        return self._read_claim(_key(claim)) == claim

    def write(self, claim: Claim) -> None:
        self._write(_key(claim), claim.to_bytes())

    def withdraw(self, claim: Claim) -> None:
        self._delete(_key(claim))

    def wait_for_removals(self, addresses: Collection[str]) -> None:
        """Return once no `gc` that began before now can still remove one of these objects."""
        for key in self._list(_REMOVALS):
            with suppress(MissingObject):
                removal = Removal.from_bytes(self._content(key), self.place.storage.place(key))
                if not set(removal.addresses).isdisjoint(addresses):
                    log.info("Waiting for a `shardmill gc` that is at work in %s.", self.place.url)
                    self._wait_for_end(key)

    def remove_unclaimed(self, addresses: Collection[str], claimed: Callable[[], set[str]]) -> None:
        """Remove these objects, but for those that `claimed` gives when it is their turn."""
        with self._announcing(addresses) as announce:
            spared: set[str] = set()
            deadline = 0.0
            for batch in _batches(addresses):
                while time.monotonic() >= deadline:
                    deadline = time.monotonic() + LEASE_SECONDS / 2
                    announce()
                    spared = claimed()
                self.place.remove(batch - spared)

    @contextmanager
    def _announcing(self, addresses: Collection[str]) -> Iterator[Callable[[], None]]:
        """Yields a function that announces the removal under a new name, which renews its lease."""
        content = Removal(addresses=tuple(sorted(addresses))).to_bytes()
        keys: list[str] = []

        def announce() -> None:
            keys.append(f"{_REMOVALS}{secrets.token_hex(8)}.json")
            self._write(keys[-1], content)
            if len(keys) > 1:
                self._delete(keys.pop(0))

        try:
            yield announce
        finally:
            for key in keys:
                self._delete(key)

    def _wait_for_end(self, key: str) -> None:
        """A `gc` reads the claims again under each new name, so only this one matters."""
        deadline = time.monotonic() + LEASE_SECONDS
        while key in self._list(_REMOVALS):
            if time.monotonic() > deadline:
                self._delete(key)
                return
            time.sleep(0.5)

    def _read_claim(self, key: str) -> Claim | None:
        try:
            return Claim.from_bytes(self._content(key), self.place.storage.place(key))
        except MissingObject:
            return None

    def _list(self, folder: str) -> dict[str, str | None]:
        found = with_retries(partial(self.place.storage.list, folder))
        return {key: info.version for key, info in found.items() if key.endswith(".json")}

    def _content(self, key: str) -> bytes:
        return with_retries(partial(self.place.storage.read, key))

    def _write(self, key: str, content: bytes) -> None:
        with_retries(partial(self.place.storage.write_bytes, key, content))

    def _delete(self, key: str) -> None:
        with_retries(partial(self.place.storage.delete, [key]))


def _key(claim: Claim) -> str:
    return f"{_CLAIMS}{claim.repository}/{claim.name}.json"


def _batches(addresses: Collection[str]) -> Iterator[set[str]]:
    """Listings come first, because `dvc push` takes one as proof that its files are there."""
    listings = {address for address in addresses if address.endswith(LISTING_SUFFIX)}
    for group in (sorted(listings), sorted(set(addresses) - listings)):
        for start in range(0, len(group), _REMOVED_AT_ONCE):
            yield set(group[start : start + _REMOVED_AT_ONCE])
