"""Carrying out a plan of the sources, and forecasting what that would give."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from shardmill.base.disk import sweep
from shardmill.base.errors import Error
from shardmill.content.migration import save_pins
from shardmill.content.packs import NOTES
from shardmill.content.store import store_of
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import Runner, ThreadRunner
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.generators.generator import forecast_generated, generate
from shardmill.sources.growing.growth import Growth
from shardmill.sources.keeping.downloads import UNKNOWN_DIGEST, Content, Downloads
from shardmill.sources.keeping.impostors import refuse_impostor
from shardmill.sources.keeping.local_copies import LocalCopies
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.packing import Contents, Packer, forecast_addresses
from shardmill.sources.pins.pack_plan import files_to_pack
from shardmill.sources.pins.pinning import Pinning, arranged, pin
from shardmill.sources.pins.standing import digest_of_plan, lock_stands, mark_of
from shardmill.sources.plan import Listing, SourcePlan, Update, plan_sources


def update_sources(project: Project, params: Params, update: Update, runner: Runner) -> Pinning:
    """Fetch what the sources hold now, and pin it in sources.lock."""
    pinning = fetch(plan_sources(project, params, update), runner)
    save_pins(project, pinning.lock)
    return pinning


def fetch(plan: SourcePlan, runner: Runner) -> Pinning:
    """Bring each of the plan's files into the store, and make the lock that pins them."""
    _prepare_store(plan.project)
    digest = digest_of_plan(plan)
    if lock_stands(plan, digest):
        pinning = Pinning(plan, plan.last_lock, plan.listing, downloads={})
    else:
        copies = LocalCopies(plan)
        pinning = _pin_anew(plan, copies, runner)
        copies.save(mark_of(digest, pinning.lock))
    plan.local_sources.note_held(pinning.lock, except_for=plan.read_from_remote)
    return pinning


def _pin_anew(plan: SourcePlan, copies: LocalCopies, runner: Runner) -> Pinning:
    obtainer = Obtainer(plan, runner)
    growth = Growth(plan, obtainer)
    listing = growth.in_pieces()
    growth.save_marks()

    small = _to_pack(plan, listing)
    files = [f for _, own in listing for f in own if f not in growth.contents and f not in small]
    contents = _local_contents(copies, files, runner)
    copies.save_so_far()  # a download may yet fail
    obtained, fetched = obtainer.obtain([file for file in files if file not in contents])
    contents |= obtained | growth.contents
    downloads = {file: contents[file] for file in fetched} | growth.downloads
    _refuse_impostors(plan, contents, downloads)
    listing, generated = _with_made(listing, partial(_make, obtainer))
    contents |= generated

    entries = arranged(plan, listing, contents)
    packer = Packer(obtainer, copies, loose={content.md5 for content in contents.values()})
    packed = packer.pack([pack for entry in entries for pack in entry.packs])
    downloads |= {file: packed.contents[file] for file in packed.fetched}
    return pin(plan, entries, contents | packed.contents, packed.addresses, downloads)


def forecast(plan: SourcePlan) -> Pinning:
    """What `fetch` would give, as far as that can be told without downloading or writing.

    Local files that have changed are hashed. A file that only a download could tell has
    UNKNOWN_DIGEST.
    """
    growth = Growth(plan, obtainer=None)
    listing = growth.in_pieces()

    files = [file for _, own in listing for file in own if file not in growth.contents]
    threads = ThreadRunner(Exchange.in_folder(plan.project / WORK))
    contents = _local_contents(LocalCopies(plan, dry_run=True), files, threads)
    remote = {
        file: Content.pinned(file.pin)
        if file.pin
        else Content(file.digest or UNKNOWN_DIGEST, file.size or 0)
        for file in files
        if file not in contents
    }
    contents |= remote | growth.contents
    downloads = {f: remote[f] for f in remote if not f.is_behind and (plan.force or not f.pin)}
    downloads |= growth.downloads
    _refuse_impostors(plan, contents, downloads)

    listing, generated = _with_made(listing, partial(_forecast_made, plan))
    contents |= generated
    small = _to_pack(plan, listing)
    entries = arranged(plan, listing, {f: c for f, c in contents.items() if f not in small})
    packs = [pack for entry in entries for pack in entry.packs]
    return pin(plan, entries, contents, forecast_addresses(plan, packs, contents), downloads)


def _prepare_store(project: Project) -> None:
    """Clear what a killed run left, and learn before any transfer that we can write."""
    store = store_of(project)
    try:
        store.clear_incoming()
        Downloads.own(project).prepare()
    except OSError as error:
        raise Error(
            f"{store.folder} cannot be written ({error.strerror}). Check its permissions."
        ) from None
    for folder in (project.root, project / "data", store.folder, store.folder / NOTES):
        sweep(folder)


def _to_pack(plan: SourcePlan, listing: Listing) -> set[NeededFile]:
    return {file for placed, files in listing for file in files_to_pack(plan, placed, files)}


def _local_contents(copies: LocalCopies, files: Sequence[NeededFile], runner: Runner) -> Contents:
    """The content of the files that are on this machine."""
    by_path = copies.copy_changed([file.local for file in files if file.local], runner)
    return {file: by_path[file.local.path] for file in files if file.local}


def _refuse_impostors(
    plan: SourcePlan, contents: Contents, downloads: Mapping[NeededFile, Content]
) -> None:
    """Look into each new file. A download was looked into as it arrived."""
    store = plan.store
    checked = plan.pinned_digests | {content.digest for content in downloads.values()}
    for file, content in contents.items():
        if content.digest not in checked and not file.is_appended:
            reading = nullcontext(file.local.path) if file.local else store.reading(content.md5)
            with reading as path:
                refuse_impostor(file, path, file.address)


def _make(obtainer: Obtainer, placed: PlacedEntry) -> Contents:
    if placed.entry.generator:
        return generate(obtainer, placed)
    from shardmill.sources.parents.parent_files import derive  # imports Arrow

    return derive(obtainer, placed)


def _forecast_made(plan: SourcePlan, placed: PlacedEntry) -> Contents:
    if placed.entry.generator:
        return forecast_generated(plan, placed)
    from shardmill.sources.parents.parent_files import forecast_derived

    return forecast_derived(plan, placed)


def _with_made(
    listing: Listing, files_of: Callable[[PlacedEntry], Contents]
) -> tuple[Listing, Contents]:
    """The listing with each generator's and parent's files added, and their content."""
    whole: Listing = []
    contents: Contents = {}
    for placed, files in listing:
        made = files_of(placed) if placed.entry.generator or placed.entry.dataset else {}
        whole.append((placed, [*files, *made]))
        contents |= made
    return whole, contents
