"""Which files of an entry give rows together, and so must share a generation."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting
from shardmill.readers.dispatch import stored_file
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.grouping import group_sources
from shardmill.sources.listing.placement import PlacedEntry

# The lock must not depend on which files this machine holds, so names alone decide.
_NOWHERE = Path(os.devnull, "nowhere")


def partners(placed: PlacedEntry, roles: Mapping[str, str | None]) -> list[tuple[str, ...]]:
    """The groups of names that are read together. `roles` has every file of the entry."""
    options = placed.entry.options
    files = FileSet(
        {name: stored_file(name, _NOWHERE, options, 0) for name in roles},
        placed.split,
        placed.entry.format,
        options,
        _NOWHERE,
        options.members,
        roles={name: role for name, role in roles.items() if role},
    )
    with collecting(), suppress(Error):  # the reshuffle says what is wrong with the set
        return [source.files for source in group_sources(files)]
    return []
