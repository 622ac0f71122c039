"""An entry under `sources` in params.yaml."""

from pydantic import Field

from shardmill.readers.options import Format, Options
from shardmill.stored import Value


class Entry(Value):
    url: str | None = None
    url_env: str | None = None
    files: dict[str, str] | None = None
    preset: str | None = None
    generator: str | None = None
    checksum: str | None = None
    mirrors: tuple[str, ...] = ()
    token_env: str | None = None
    format: Format | None = None
    options: Options = Field(default_factory=Options)
