"""What `gc` may remove from one DVC cache or remote, given the claims that lie there."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from shardmill.formats.claim import Claim
from shardmill.project import INDEX
from shardmill.revisions.claimant import Claimant
from shardmill.storage.claims import Claims
from shardmill.storage.remote import Remote

# Another copy's push that is this old has failed, and its machine may be gone.
_PUSH_LIFETIME = timedelta(days=7)

Tag = tuple[str, str]  # a tag's name, and the address of its index


@dataclass(frozen=True)
class Retention:
    """What one `gc` keeps and gives up. `is_limited` stands for `--keep`."""

    claimant: Claimant
    is_limited: bool
    kept_tags: set[Tag]
    dropped_tags: set[Tag]
    needed: set[str]  # the addresses of the builds that are kept

    def gives_up(self, claim: Claim, is_shared: bool) -> bool:
        is_mine = claim.clone == self.claimant.clone
        if claim.kind == "push":
            is_old = datetime.now(UTC).date() - claim.day > _PUSH_LIFETIME
            return is_mine or (is_old and self.claimant.shares_project(claim))
        if not self.is_limited or claim.given_up:
            return False
        if claim.kind == "record":
            is_ours = is_mine or (not is_shared and claim.project == self.claimant.project)
            return is_ours and claim.outs[INDEX] not in self.needed
        if _tag_of(claim) in self.dropped_tags:
            return self.claimant.shares_project(claim)
        # A tag that cannot be seen from here may live on in the copy that made it.
        return is_mine and _tag_of(claim) not in self.kept_tags

    def is_settled(self, claim: Claim) -> bool:
        """Whether the claim says no more than the project's kept tags do."""
        return self.claimant.shares_project(claim) and _tag_of(claim) in self.kept_tags


class Sweep:
    """The objects to remove from one place, and the claims to give up there.

    `unused` are the addresses that the project would remove if no claim were at stake, and
    `spared` those that it never removes. `files_of` gives the addresses that a claim keeps.
    """

    def __init__(
        self,
        place: Remote,
        retention: Retention,
        files_of: Callable[[Claim], set[str]],
        *,
        is_shared: bool,
        unused: set[str],
        spared: set[str],
    ) -> None:
        self.place, claims = place, Claims(place)
        self._claims, self._retention, self._files_of = claims, retention, files_of
        self._is_shared = is_shared
        self.given_up = [claim for claim in claims.all() if retention.gives_up(claim, is_shared)]
        released = {address for claim in self.given_up for address in files_of(claim)}
        present = self.place.sizes(unused | (released - spared))
        self.keepers = [c for c in self._standing() if not files_of(c).isdisjoint(present)]
        claimed = self._claimed()
        self.sizes = {address: size for address, size in present.items() if address not in claimed}

    def carry_out(self) -> None:
        """The claims go last, so that the next `gc` finishes the work of one that is killed."""
        if self.sizes:
            self._claims.remove_unclaimed(self.sizes, self._claimed)
        for claim in self.given_up:
            if claim.kind == "tag":
                self._claims.write(claim.model_copy(update={"given_up": True}))
            else:
                self._claims.withdraw(claim)

    def _standing(self) -> list[Claim]:
        """The claims that keep something which the project itself may not."""
        retention = self._retention
        return [
            claim
            for claim in self._claims.all()
            if not claim.given_up
            and not retention.gives_up(claim, self._is_shared)
            and not retention.is_settled(claim)
        ]

    def _claimed(self) -> set[str]:
        return {address for claim in self._standing() for address in self._files_of(claim)}


def _tag_of(claim: Claim) -> Tag:
    return claim.tag or "", claim.outs.get(INDEX, "")
