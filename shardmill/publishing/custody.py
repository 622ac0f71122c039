"""A project's claims in the places that it may share: its DVC remote, and an outside DVC cache.

A refresh claims its files before it pushes them, and the tag's number before it tags. The second
claim takes the place of the first, and stays until `gc --keep` gives the revision up.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.git import attempt
from shardmill.formats.claim import Claim
from shardmill.formats.dvc_files import read_addresses
from shardmill.project import INDEX, Project
from shardmill.revisions.build_files import files_of_build
from shardmill.revisions.claimant import Claimant
from shardmill.revisions.resolve import open_repository
from shardmill.revisions.tags import TAG_PREFIX, tag_number, tagged_commits
from shardmill.storage.claims import Claims
from shardmill.storage.interface import NoWayToRemote
from shardmill.storage.remote import Remote

log = logging.getLogger(__name__)


def is_shared_cache(project: Project, cache: Path) -> bool:
    """Whether DVC's cache lies outside the Git repository, where others may use it too."""
    top = Path(attempt(project.root, "rev-parse", "--show-toplevel") or project.root)
    return not cache.resolve().is_relative_to(top.resolve())


class Custody:
    """Makes and withdraws one project's claims. With `offline`, a bucket is left alone."""

    def __init__(self, project: Project, *, offline: bool) -> None:
        self._project = project
        self._repository = open_repository(project.root)
        self._objects = self._repository.objects()
        remote, cache = self._objects.remote, self._objects.dvc_cache
        self._places: list[Claims] = []
        if remote and not remote.problem and not (offline and "://" in remote.url):
            self._places.append(Claims(remote))
        if cache and is_shared_cache(project, cache):
            self._places.append(Claims(Remote(str(cache))))

    @cached_property
    def claimant(self) -> Claimant:
        return Claimant.of(self._project)

    def claim_tags(self, restored: Collection[str] = ()) -> None:
        """Claim the project's revisions that have no claim yet, as far as this user may write.

        One that was given up stays so, unless its tag is among `restored`.
        """
        locks = self._repository.tagged_locks() if self._places else {}
        if not locks:
            return
        for place in self._places:
            try:
                place.place.storage.connect()
                self._claim_tags_in(place, locks, restored)
            except NoWayToRemote:
                pass  # a folder that has had no push yet, or is not mounted
            except (Error, OSError) as error:
                log.warning("Earlier revisions cannot be claimed in %s: %s", place.place.url, error)

    def _claim_tags_in(
        self, place: Claims, locks: Mapping[str, bytes], restored: Collection[str]
    ) -> None:
        claims = {claim.name: claim for claim in place.all(self.claimant.repository)}
        for tag, lock in locks.items():
            found = claims.get(tag)
            if found and found.outs[INDEX].encode() in lock and tag not in restored:
                continue  # which spares parsing every lock in every refresh
            claim = self.claimant.claim("tag", read_addresses(lock, f"dvc.lock at {tag}"), tag=tag)
            if found and not _is_same_revision(found, claim):
                # Copies that made no claims gave one number twice. Both revisions are kept.
                claim = claim.model_copy(update={"name": f"{tag}-{claim.outs[INDEX][:32]}"})
                found = claims.get(claim.name)
            if found is None:
                place.create(claim)
            elif found.given_up and tag in restored:
                place.write(claim)

    def claim_files(self, outs: Mapping[str, str]) -> None:
        """Keep the files of these outs from every `gc`, and wait for one that has begun."""
        if not self._places:
            return
        files = {address for _, address in files_of_build(self._objects, outs)}
        for place in self._places:
            with _writing_to(place):
                place.write(self.claimant.claim("push", outs, files=files))
                place.wait_for_removals(files)

    def release_files(self, outs: Mapping[str, str]) -> None:
        """Withdraw this copy's claims on pushes of these outs, which a tag's claim now covers."""
        for place in self._places:
            with suppress(Error, OSError):  # credentials that cannot delete leave them to `gc`
                for claim in place.all(self.claimant.repository):
                    is_mine = claim.kind == "push" and claim.clone == self.claimant.clone
                    if is_mine and claim.outs.items() <= outs.items():
                        place.withdraw(claim)

    def claim_number(self, outs: Mapping[str, str]) -> Claim:
        """Take the next tag that is free here and in every shared place."""
        while True:
            claim = self._next_claim(outs)
            for place in self._places:
                with _writing_to(place):
                    if not place.create(claim):
                        break
            else:
                return claim
            self.withdraw(claim)

    def _next_claim(self, outs: Mapping[str, str]) -> Claim:
        highest_here = self._highest_number_here()
        later = [c for c in self._tag_claims() if _number(c) > highest_here]
        highest = max(map(_number, later), default=highest_here)
        claim = self.claimant.claim("tag", outs, tag=f"{TAG_PREFIX}{highest + 1}")
        for earlier in later:
            is_unfinished = earlier.clone == claim.clone and not earlier.given_up
            is_sole = all(c == earlier for c in later if c.name == earlier.name)
            if is_unfinished and is_sole and earlier.outs == claim.outs:
                return earlier  # that of a refresh of this build which did not get to tag it
        return claim

    def holds(self, claim: Claim) -> bool:
        """Whether the claim still stands. Without create-only writes, another may replace it."""
        return all(place.holds(claim) for place in self._places)

    def withdraw(self, claim: Claim) -> None:
        """Free a number that this copy has claimed and will not use."""
        for place in self._places:
            with suppress(Error, OSError):
                if place.holds(claim):
                    place.withdraw(claim)

    def is_undisputed(self, tag: str, outs: Mapping[str, str]) -> bool:
        """Whether no other copy has claimed this tag for other data."""
        claim = self.claimant.claim("tag", outs, tag=tag)
        return all(_is_same_revision(c, claim) for c in self._tag_claims() if c.name == tag)

    def unseen_tags(self, before: Claim) -> list[str]:
        """The tags that other copies have taken since the last one that is here."""
        highest_here = self._highest_number_here()
        numbers = {_number(c) for c in self._tag_claims() if self.claimant.shares_project(c)}
        return [f"{TAG_PREFIX}{n}" for n in sorted(numbers) if highest_here < n < _number(before)]

    def _highest_number_here(self) -> int:
        tags = tagged_commits(self._repository.folder)
        return max((tag_number(tag) or 0 for tag in tags), default=0)

    def _tag_claims(self) -> Iterator[Claim]:
        for place in self._places:
            with _writing_to(place):
                claims = place.all(self.claimant.repository)
            yield from (claim for claim in claims if claim.kind == "tag")


def _number(claim: Claim) -> int:
    return tag_number(claim.tag or "") or 0


def _is_same_revision(one: Claim, other: Claim) -> bool:
    return (one.project, one.outs.get(INDEX)) == (other.project, other.outs.get(INDEX))


@contextmanager
def _writing_to(place: Claims) -> Iterator[None]:
    remote = place.place
    action = f"Pushing to the DVC remote {remote.name!r}" if remote.name else "Using DVC's cache"
    try:
        yield
    except (Error, OSError) as error:
        raise Error(f"{action} failed, so nothing was tagged: {error}") from None
