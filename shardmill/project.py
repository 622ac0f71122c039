"""Where a data project keeps its files."""

from dataclasses import dataclass
from pathlib import Path

from shardmill.errors import Error

STAGES = ("download", "checksum", "reshuffle", "index")

PARAMS = "params.yaml"
DVC_YAML = "dvc.yaml"
DVC_LOCK = "dvc.lock"
SOURCES_LOCK = "sources.lock"
COLUMNS_LOCK = "columns.lock"
DOWNLOADS = "data/downloads"
VERIFIED = "data/verified.json"
SHARDS = "data/shards"
CATALOG = "data/shards/catalog.json"
INDEX = "data/index"
MANIFEST = "data/index/manifest.json"
METRICS = "data/metrics.json"
PLOTS_FOLDER = "data/plots"

# The working store. Git ignores it, and all that it holds can be made again.
WORKING_STORE = ".shardmill"
DOWNLOAD_STORE = ".shardmill/store"
BUILT = ".shardmill/built"
INDEXED = ".shardmill/indexed"
WORK = ".shardmill/work"


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> "Project":
        """The project that holds `start`, by default the working directory."""
        start = (start or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if (folder / PARAMS).is_file():
                return cls(folder)
        raise Error(
            f"{start} is not in a data project: there is no {PARAMS} here or above. "
            "Change to the project's folder, or make one with `shardmill init`."
        )

    def __truediv__(self, name: str) -> Path:
        return self.root / name
