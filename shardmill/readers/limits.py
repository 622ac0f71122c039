"""The stated limits on input. None depends on the memory budget, so neither does what is read."""

from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.base.sizes import format_size

MAX_RECORD_BYTES = 256_000_000
MAX_COLUMNS = 50_000
MAX_JSON_FIELDS = 4096
MAX_NESTING = 32
MAX_ARCHIVE_DEPTH = 3
MAX_ARCHIVE_MEMBERS = 5_000_000
FREE_EXPANSION_BYTES = 256_000_000


def record_too_large(place: str, remedy: str = "Divide it, or leave the file out.") -> Error:
    return Error(
        f"{place}: a record is larger than the limit of {format_size(MAX_RECORD_BYTES)}. {remedy}"
    )


@dataclass
class ExpansionLimit:
    """The limit on what one file may unpack to, over all its archives and compression."""

    name: str
    packed_bytes: int
    ratio: int
    unpacked_bytes: int = 0

    def add(self, size: int) -> None:
        """Counts more unpacked bytes, and raises an Error beyond the limit."""
        self.unpacked_bytes += size
        limit = max(FREE_EXPANSION_BYTES, self.packed_bytes * self.ratio)
        if self.unpacked_bytes > limit:
            raise Error(
                f"{self.name} ({format_size(self.packed_bytes)}) unpacks to more than "
                f"{format_size(limit)}, over {self.ratio} times its size. If you trust the file, "
                "raise options.max_expansion."
            )
