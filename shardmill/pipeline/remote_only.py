"""`refresh --remote-only`: the rule that the data is kept on the DVC remote, and not here."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardmill.base.disk import remove, write_bytes
from shardmill.base.errors import Error
from shardmill.base.wording import first_few
from shardmill.content.migration import load_pins
from shardmill.content.store import OpenProject, Store, store_of
from shardmill.content.tier import Tier
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.exchange import SCRATCH
from shardmill.params.addresses import is_remote, local_path
from shardmill.params.sections import WITHHELD, Params
from shardmill.pipeline.dvc_repo.pushing import pushed_outs
from shardmill.pipeline.dvc_repo.stages import DvcStage
from shardmill.pipeline.outs import DOCUMENTS, listing_of, recorded_outs, working_lock
from shardmill.pipeline.push import IncompleteOut, make_folder, send_out
from shardmill.pipeline.withholding import is_withheld
from shardmill.project import (
    CACHED_OUTS,
    DOWNLOADS,
    DVC_YAML,
    SOURCES_LOCK,
    VERIFIED,
    WORK,
    Project,
)
from shardmill.revisions.resolve import workspace_objects
from shardmill.storage.remote import Remote


def open_project(project: Project, params: Params, *, remote_only: bool) -> OpenProject:
    """The project with the store for one refresh. This changes nothing yet."""
    store = store_of(project)
    if not remote_only:
        return OpenProject(project.root, store)
    require_remote_only_allowed(params)
    _require_pushed_outs(project, params)
    remote = Tier(_default_remote(project), has_only_copy=True)
    opened = OpenProject(project.root, Store(store.folder, remote=remote))
    remote.sizes(load_pins(opened).addresses().values())  # in one request, not one for each
    return opened


def require_remote_only_allowed(params: Params) -> None:
    if params.runtime.offline:
        raise Error("--remote-only needs the DVC remote. Unset runtime.offline, or leave it out.")
    if params.withholds_sources:
        raise Error(
            f"--remote-only keeps the sources on the remote. {WITHHELD} Set it, or leave out "
            "--remote-only."
        )


def _require_pushed_outs(project: Project, params: Params) -> None:
    sent = {out.path for out in pushed_outs(project) if out.remote is None}
    if is_withheld(params, working_lock(project)):
        sent.add(DOWNLOADS)  # that mark is for the last build's sources, and goes with them
    if kept_off := sorted({*CACHED_OUTS} - sent):
        raise Error(
            f"--remote-only keeps all the data on DVC's default remote, but {DVC_YAML} has "
            f"`push: false`, `cache: false` or another `remote` for {first_few(kept_off)}. Remove "
            "that, or leave out --remote-only."
        )


def _default_remote(project: Project) -> Remote:
    remote = workspace_objects(project).remote
    if remote is None or remote.problem:
        cause = "DVC's default remote is of another kind" if remote else "DVC has no default remote"
        raise Error(
            "--remote-only keeps the data in a folder, or on S3, GCS or Azure without "
            f"version_aware, but {cause}. Add one with `dvc remote add -d NAME URL`."
        )
    if refusal := remote.refusal():
        raise refusal
    return remote


@contextmanager
def applying_retention(project: OpenProject) -> Iterator[None]:
    """Under --remote-only, keep only documents in data/ during the block, and nothing after it.

    After a failure the store stays, as it holds finished work that is not sent yet.
    """
    if (remote := project.store.remote) is None:
        yield
        return
    outs = {name: out.address for name, out in recorded_outs(project).items()}
    if not outs:
        make_folder(remote.place)
    remote.place.storage.connect()
    whole = {out for out, address in outs.items() if _is_on(remote, project, out, address)}
    remote.start_counting()
    try:
        _clear_workspace(project)
        for pushed in pushed_outs(project):
            if pushed.path in outs.keys() - whole:  # a build that was made here, and not pushed
                with suppress(IncompleteOut):
                    send_out(project, pushed, remote)
                    whole.add(pushed.path)
        for out in whole & {VERIFIED, *DOCUMENTS}:
            _fetch_document(project, out, outs[out])
        yield
    finally:
        _clear_workspace(project)
    project.store.clear()


def _fetch_document(project: Project, out: str, address: str) -> None:
    document, members = DOCUMENTS.get(out, out), listing_of(project, out, address) or {}
    md5 = members.get(document.removeprefix(f"{out}/"), address)
    write_bytes(project / document, workspace_objects(project).read(md5, document))


def _clear_workspace(project: Project) -> None:
    for name in (*CACHED_OUTS, f"{WORK}/{SCRATCH}"):
        remove(project / name)


def _is_on(remote: Tier, project: Project, out: str, address: str) -> bool:
    listing = listing_of(project, out, address)
    return listing is not None and remote.holds({address, *listing.values()})


def absent_paths(stage: DvcStage, project: Project) -> set[str]:
    """The stage's deps and outs that are meant not to be here, so that DVC cannot judge them."""
    if store_of(project).remote is None:
        return set()
    if stage.name != "download":
        return {*CACHED_OUTS}
    # The refresh has just pinned the local sources, so a change in them shows in sources.lock.
    pins = SourcesLock.load(project / SOURCES_LOCK).by_path().values()
    paths = (local_path(project.root, pin.address) for pin in pins if not is_remote(pin.address))
    absent = [path for path in paths if not path.exists()]
    partial = (dep for dep in stage.deps if any(p.is_relative_to(project / dep) for p in absent))
    return {*CACHED_OUTS, *partial}


def lacks_on_remote(stage: DvcStage, project: Project) -> bool:
    """Whether the data is kept on the remote, and a file of the stage's outs is not there."""
    if (remote := store_of(project).remote) is None:
        return False
    outs = stage.outs
    return not all(
        out in outs and _is_on(remote, project, out, outs[out]) for out in stage.cached_outs
    )


def run_by_dvc(stage: DvcStage, project: Project) -> str:
    """Have DVC run a stage's command and record its outs, which takes the data to be here."""
    if store_of(project).remote:
        raise Error(
            f"The {stage.name} stage's command or outs in {DVC_YAML} have been edited, so DVC "
            "must run it, with the data here. Restore them, or leave out --remote-only."
        )
    return stage.run_command()
