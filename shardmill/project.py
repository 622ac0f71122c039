"""Where a data project keeps its files."""

from dataclasses import dataclass
from pathlib import Path

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error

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

# Git ignores this folder, and all that it holds can be made again.
WORKING_STORE = ".shardmill"
STORE = ".shardmill/store"  # every file that a build keeps, by MD5
BUILT = ".shardmill/built"  # a record for each finished generation
INDEXED = ".shardmill/indexed"  # a record for each set of index files
STEP_CACHE = ".shardmill/steps"  # the outputs of the row steps that have `cache: true`
WORK = ".shardmill/work"  # what the jobs of a running step pass to each other

RAW = "raw"
RAW_KEEPER = "raw/.gitkeep"  # DVC refuses a missing dependency, also in a clone

CACHED_OUTS = (DOWNLOADS, VERIFIED, SHARDS, INDEX, PLOTS_FOLDER)
IGNORED_OUTS = tuple(out.removeprefix("data") for out in CACHED_OUTS)

# What a build changes among the files that Git holds.
BUILD_RECORDS = (SOURCES_LOCK, COLUMNS_LOCK, METRICS, DVC_LOCK)


@dataclass(frozen=True)
class Project:
    """A data project's folder. `project / name` is a path in it."""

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


def dvc_root(project: Project) -> Path | None:
    """The DVC repository that holds the project, within the project's own Git repository."""
    for folder in (project.root, *project.root.parents):
        if (folder / ".dvc").is_dir():
            return folder
        if (folder / ".git").exists():
            break
    return None


def workspace_of_experiment(project: Project) -> Project | None:
    """The user's own folder, if `project` is a copy that `dvc exp run --temp` or its queue made."""
    if copy := dvc_root(project):
        for folder in copy.parents:
            if folder.parts[-3:] == (".dvc", "tmp", "exps"):
                return Project(folder.parents[2] / project.root.relative_to(copy))
    return None


def can_keep_raw(project: Project) -> bool:
    """Whether Git may hold raw/.gitkeep.

    Git cannot hold a file behind a link, and must not hold one in a folder that DVC tracks.
    """
    return not ((project / RAW).is_symlink() or (project / f"{RAW}.dvc").exists())


def own_files(project: Project) -> list[Path]:
    """The files that a refresh commits."""
    names: tuple[str, ...] = (PARAMS, DVC_YAML, *BUILD_RECORDS, ".dvcignore", "data/.gitignore")
    names += (RAW_KEEPER,) if can_keep_raw(project) else ()
    dvc = (dvc_root(project) or project.root) / ".dvc"
    paths = [*(project / name for name in names), dvc / "config", dvc / ".gitignore"]
    return [path for path in paths if path.is_file()]


def make_working_store(project: Project) -> None:
    """Make .shardmill/, which ignores itself, so that the user's .gitignore need not change."""
    if not (ignore := project / WORKING_STORE / ".gitignore").exists():
        write_bytes(ignore, b"*\n")
