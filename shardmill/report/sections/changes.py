"""What changed since the previous revision."""

from collections.abc import Iterator

from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.report.commands import command, rows_command
from shardmill.report.comparison import Diff, diff
from shardmill.report.section import Section, Subject
from shardmill.revisions.revision import Revision
from shardmill.revisions.row_matching import RowMatching
from shardmill.storage.interface import MissingObject

_MAX_LINES = 200
_MAX_MATCHED_BYTES = 250_000_000


def describe_changes(subject: Subject) -> Iterator[Section]:
    """Give what `shardmill diff` does, and the commands that list the rows."""
    previous, revision = subject.previous, subject.revision
    if previous is None:
        yield Section("changes", "What changed", "There is no earlier revision to compare with.")
        return
    before, after = (sum(s.rows for s in r.manifest.splits.values()) for r in (previous, revision))
    note = f"{after:,} rows ({after - before:+,})"
    changes, obstacle = _compare(previous, revision)
    if obstacle:
        note += f". Rows were not matched, as {obstacle}."
        headlines = [f"{after - before:+,} rows"]
        commands = command("Count them", "diff", previous.name, revision.name)
    else:
        counts = {name: s.row_changes for name, s in changes.splits.items() if s.row_changes}
        headlines = [
            f"{sum(getattr(count, how) for count in counts.values()):,} {how}"
            for how in ("added", "removed", "changed")
        ]
        note += f": {', '.join(headlines)}."
        commands = []
        for split, count in counts.items():
            if count.added or count.removed or count.changed:
                caption = f"These rows of {split}"
                commands += rows_command(caption, revision, split, "--diff", previous.name)
    lines = [visible(line, 400) for line in changes.describe().split("\n")]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"… and {len(lines) - _MAX_LINES:,} more lines"]
    title = f"What changed since {previous.name}"
    yield Section("changes", title, note, lines=lines, commands=commands, headlines=headlines)


def _compare(previous: Revision, revision: Revision) -> tuple[Diff, str | None]:
    """Compare row by row if that is cheap and possible, and else say what stood in the way."""
    splits = {*previous.manifest.splits, *revision.manifest.splits}
    size = sum(_bytes_to_read(RowMatching.of(previous, revision, split)) for split in splits)
    if size > _MAX_MATCHED_BYTES:
        return diff(previous, revision), f"that reads {format_size(size)}"
    try:
        return diff(previous, revision, match_rows=True), None
    except MissingObject:
        return diff(previous, revision), "some of the shards are neither here nor on the remote"


def _bytes_to_read(matching: RowMatching) -> int:
    old, new = matching.unshared
    if not (old and new):  # rows that were only added, or only removed, are counted unread
        return 0
    generations = [matching.old.generations[g] for g in old]
    generations += [matching.new.generations[g] for g in new]
    return sum(shard.size for generation in generations for shard in generation.shards)
