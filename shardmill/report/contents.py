"""The report's sections, in the order in which the page and Prefect's artifact show them."""

from collections.abc import Callable, Iterable

from shardmill.report.section import Section, Subject
from shardmill.report.sections import (
    changes,
    class_rows,
    classes,
    dropped_examples,
    funnel,
    lengths,
    longest_rows,
    mixing,
    overview,
    samples,
)

# Each gives any number of sections, and none where it has nothing to say.
CONTENTS: list[Callable[[Subject], Iterable[Section]]] = [
    overview.describe_warnings,
    changes.describe_changes,
    overview.describe_splits,
    funnel.describe_funnel,
    dropped_examples.show_near_duplicates,
    overview.describe_columns,
    overview.describe_quarantine,
    classes.describe_classes,
    class_rows.show_class_rows,
    mixing.describe_mixing,
    lengths.describe_lengths,
    longest_rows.show_longest_rows,
    lengths.describe_padding,
    overview.describe_undeclared,
    samples.show_samples,
]
