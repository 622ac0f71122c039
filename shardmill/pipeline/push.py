"""Sending a build to DVC's remote, and making sure that all of it is there."""

import errno
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from shardmill.base.errors import Error, TransientError
from shardmill.base.wording import first_few
from shardmill.content.store import store_of
from shardmill.content.tier import Tier
from shardmill.formats.dvc_files import object_key
from shardmill.pipeline.dvc_repo.pushing import PushedOut, push_by_dvc, pushed_outs
from shardmill.pipeline.outs import listing_of
from shardmill.project import CACHED_OUTS, Project
from shardmill.revisions.resolve import open_repository, workspace_objects
from shardmill.storage.remote import Remote

log = logging.getLogger(__name__)

_PASSING_ERRORS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)  # as from a network file system


class IncompleteOut(Error):
    """Some files of an out are neither on this machine nor at the place where it is to go."""


def push_build(project: Project, *, offline: bool, added: Sequence[str] = ()) -> int | None:
    """Send what the default remote lacks of the build, and of the .dvc files in `added`.

    Returns how many files the refresh has sent, or None if there is no remote to use. The caller
    has claimed the files, so that no `gc` takes one after it has been seen there.
    """
    store, outs = store_of(project), pushed_outs(project, added)
    remote = workspace_objects(project).remote
    if remote and offline and "://" in remote.url:
        log.warning(
            "Not pushing to %s, as runtime.offline is set. Run `dvc push` later.", remote.name
        )
        remote = None
    if (remote is None or remote.problem) and store.cache:  # readers will use DVC's cache
        for out in (out for out in outs if out.path in CACHED_OUTS):
            send_out(project, out, store.cache)
    if remote is None:
        return None
    try:
        return _push(project, outs, store.remote or Tier(remote))
    except (Error, OSError) as error:
        kind = TransientError if _may_pass(error) else Error
        name = remote.name or remote.url
        failed = f"Pushing to the DVC remote {name!r} failed, so nothing was tagged"
        raise kind(f"{failed}: {remote.refusal() or error}") from None


def _push(project: Project, outs: Sequence[PushedOut], default: Tier) -> int:
    """Send each out to its remote, and leave to DVC those that only it can reach."""
    default.forget()
    tiers: dict[str | None, Tier] = {None: default}
    for name in filter(None, {out.remote for out in outs}):
        tiers[name] = Tier(open_repository(project.root, remote=name).objects().require_remote())
    left = []
    for out in outs:
        tier = tiers[out.remote]
        if tier.place.problem or not out.is_by_md5:
            left.append(out)
        else:
            make_folder(tier.place)
            send_out(project, out, tier)
    return sum(len(tier.added) for tier in tiers.values()) + push_by_dvc(project, left)


def _may_pass(error: Exception) -> bool:
    return isinstance(error, TransientError) or getattr(error, "errno", None) in _PASSING_ERRORS


def make_folder(remote: Remote) -> None:
    """Make a remote that is a folder, as the first `dvc push` would."""
    if "://" not in remote.url:
        Path(remote.url).mkdir(parents=True, exist_ok=True)


def send_out(project: Project, out: PushedOut, tier: Tier) -> None:
    """Send the files of an out that `tier` lacks. Each is looked for: a listing proves nothing.

    The listing goes last, because DVC does take it as proof.
    """
    store, cache = store_of(project), workspace_objects(project).dvc_cache

    def source_of(address: str) -> str:
        cached = f"{cache}/{object_key(address)}"
        return cached if os.path.exists(cached) else store.path(address)

    if not out.address or (listing := listing_of(project, out.path, out.address)) is None:
        raise _incomplete([out.path], tier)
    files = {f"{out.path}/{name}".rstrip("/"): md5 for name, md5 in listing.items()}
    for names in (files, {out.path: out.address}):
        if lacking := tier.send_all(set(names.values()), source_of):
            raise _incomplete([name for name, md5 in names.items() if md5 in lacking], tier)


def _incomplete(names: list[str], tier: Tier) -> IncompleteOut:
    return IncompleteOut(
        f"{first_few(names)} is neither on this machine nor in {tier.place.url}. A `gc` may have "
        "removed it meanwhile. Refresh again."
    )
