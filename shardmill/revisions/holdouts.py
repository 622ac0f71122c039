"""Rows that may have changed sides of a holdout between two builds."""

from collections.abc import Iterable

from shardmill.base.wording import first_few
from shardmill.formats.manifest import Generation, Manifest
from shardmill.revisions.revision import Revision


def edits_under_holdout(before: Revision, after: Revision) -> list[str]:
    """Returns a warning if a file has changed whose rows are held out by their content."""
    old, new = _train(before.manifest), _train(after.manifest)
    by_content = [g for g in new if g.built_from and g.built_from.holds_out_by_content]
    if not (by_content and (held := _held_out(before.manifest))):
        return []
    kept = {g.sources.md5 for g in old} & {g.sources.md5 for g in new}
    was, now = (
        _digests_of(revision, (g for g in generations if g.sources.md5 not in kept))
        for revision, generations in ((before, old), (after, by_content))
    )
    changed = sorted(name for name, digest in now.items() if was.get(name, digest) != digest)
    message = (
        f"{first_few(changed)} changed, and rows are held out by their content, so an edited "
        f"row may have moved between train and {' or '.join(held)}. If rows get corrected, name a "
        "column that identifies them, as in `rows.key: id`."
    )
    return [message] if changed else []


def _digests_of(revision: Revision, generations: Iterable[Generation]) -> dict[str, str]:
    """Returns the digests of the files that these generations were read from, by name."""
    return {
        name: digest
        for generation in generations
        for source in revision.sources(generation)
        for name, digest in source.digests.items()
    }


def _train(manifest: Manifest) -> tuple[Generation, ...]:
    return manifest.splits["train"].generations if "train" in manifest.splits else ()


def _held_out(manifest: Manifest) -> list[str]:
    """The splits that share train's sources."""
    lists = [generation.sources.md5 for generation in _train(manifest)]
    return [
        name
        for name, split in manifest.splits.items()
        if name != "train" and lists and lists == [g.sources.md5 for g in split.generations]
    ]
