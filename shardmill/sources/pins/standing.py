"""Telling that the last lock still stands, without making each pin and pack of it again.

Pinning the same local files in the same way gives the same lock. So `fetch` leaves a mark of what
it pinned and what came of it, and does nothing for as long as both are as marked.
"""

import os
from importlib.metadata import version

import xxhash

from shardmill.formats.sources_lock import SourcesLock
from shardmill.sources.keeping.known_files import KnownFiles, Mark
from shardmill.sources.listing.links import links_among
from shardmill.sources.plan import SourcePlan


def digest_of_plan(plan: SourcePlan) -> str | None:
    """Stands for all that pinning goes by, if that is only the params and the files' states."""
    if plan.force:
        return None
    cap = plan.params.shuffle.generation_size
    digest = xxhash.xxh3_128(repr((version("shardmill"), plan.update, cap)).encode())
    for placed, files in plan.listing:
        entry = placed.entry
        local = {file.address: file.local for file in files if file.local}
        if len(local) < len(files) or entry.grows or entry.generator or entry.dataset:
            return None
        states = (f"{file.name}\0{file.path}\0{file.state}" for file in local.values())
        digest.update(repr((placed, links_among(local), len(local))).encode())
        digest.update(os.fsencode("\0".join(states)))
    return digest.hexdigest()


def mark_of(plan_digest: str | None, lock: SourcesLock) -> Mark | None:
    """The mark which says that a plan with this digest gave this lock."""
    return (plan_digest, xxhash.xxh3_128_hexdigest(lock.to_bytes())) if plan_digest else None


def lock_stands(plan: SourcePlan, plan_digest: str | None) -> bool:
    """Whether this very plan gave the last lock, and the store still has all its files."""
    mark, lock = KnownFiles.load(plan.project).mark, plan.last_lock
    if mark is None or mark[0] != plan_digest or mark != mark_of(plan_digest, lock):
        return False
    return not plan.store.lacking(lock.addresses().values())
