"""Publish: push the build, commit and tag it, and show its figures on the run's page."""

from shardmill.formats.manifest import Manifest, revision_of
from shardmill.index.summary import Indexed
from shardmill.pipeline.push import push_build
from shardmill.pipeline.reproduce import Reproduced
from shardmill.project import DOWNLOADS, MANIFEST
from shardmill.publishing.added import update_added
from shardmill.publishing.exposure import warn_of_pushed_sources
from shardmill.publishing.gates import describe_accepted
from shardmill.publishing.publish import commit_and_tag
from shardmill.publishing.refresh import Outcome, Refresh, describe_rows
from shardmill.publishing.tagged_builds import is_tagged
from shardmill.tasks.download import Sources
from shardmill.tasks.step import is_in_flow_run, step


@step
def publish(
    run: Refresh, sources: Sources, indexed: Reproduced[Indexed], accepted: list[str]
) -> Outcome:
    """Push, commit and tag the build, and put its figures on the run's page."""
    content = (run.project / MANIFEST).read_bytes()  # a revision is named for the bytes on disk
    manifest = indexed.result.manifest if indexed.result else Manifest.from_bytes(content, MANIFEST)
    revision, splits = revision_of(content), manifest.splits
    rows = {name: split.rows for name, split in splits.items()}
    run.as_built()
    pushed = push(run)
    paragraphs = (f"{describe_rows(rows)}.", f"Revision: {revision}", describe_accepted(accepted))
    name = tag(run, "\n\n".join(paragraphs).strip())
    run.custody.release_files(run.outs)
    if is_in_flow_run():
        from shardmill.tasks.artifacts import publish_artifacts

        publish_artifacts(run.project, name, run.previous, accepted)
    changes = sources.changes
    if changes.moved and (shards := run.stages["reshuffle"].result):
        changes = changes.with_rewrite(shards.unbuilt_bytes)
    stages = {name: stage.work for name, stage in run.stages.items() if stage.work}
    return Outcome(name, name != run.previous, revision, rows, changes, stages, pushed, accepted)


@step
def push(run: Refresh) -> int | None:
    """Claim and push the build. Returns how many files were sent, if any could be."""
    project, params, outs = run.project, run.params, run.outs
    added = update_added(project, params)
    if params.withholds_sources:
        outs.pop(DOWNLOADS, None)
    if not is_tagged(project, run.previous):
        run.custody.claim_files(outs)
    pushed = push_build(project, offline=params.runtime.offline, added=added)
    warn_of_pushed_sources(project, params)
    return pushed


@step
def tag(run: Refresh, summary: str) -> str:
    remote = run.git_remote if run.request.push_tag else None
    return commit_and_tag(run.project, run.custody, summary, remote, run.as_built())
