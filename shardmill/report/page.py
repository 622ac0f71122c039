"""The report: one HTML page that needs no network and runs no script."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.report.contents import CONTENTS
from shardmill.report.section import ReadRows, Subject, without_sources
from shardmill.revisions.revision import Revision


def render_page(
    name: str,
    revision: Revision,
    previous: Revision | None,
    samples: int,
    read_rows: ReadRows = without_sources,
) -> str:
    """Render a revision's report as HTML.

    `name` is the project's, and `samples` the rows to show from each split.
    """
    subject = Subject(revision, previous, samples, read_rows)
    splits = subject.figures.splits.values()
    totals = {
        "rows": f"{sum(split.rows for split in splits):,}",
        "in shards": format_size(sum(split.bytes for split in splits)),
        "quarantined": f"{sum(split.quarantined for split in splits):,}",
    }
    if scores := [mixing.score for split in splits for mixing in split.mixing]:
        totals["mixing, of 1"] = f"{min(scores):.2f}"
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files("shardmill.report").joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        name=visible(name),
        tag=visible(revision.tag or "untagged"),
        digest=revision.digest,
        totals=totals,
        sections=[section for describe in CONTENTS for section in describe(subject)],
    )
