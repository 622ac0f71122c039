"""The build that a stage is about to replace, from which it can take what has not changed."""

import posixpath
from dataclasses import dataclass, replace

from shardmill.base.errors import Error
from shardmill.formats.manifest import Manifest, revision_of
from shardmill.project import Project
from shardmill.revisions.resolve import open_repository
from shardmill.revisions.revision import Revision


@dataclass(frozen=True)
class Previous(Revision):
    """The build that a stage is about to replace."""

    content: bytes  # of `manifest`, which may be a catalog


def previous_build(project: Project, document: str, *, offline: bool) -> Previous | None:
    """What dvc.lock names, or else the workspace holds. `document` is CATALOG or MANIFEST.

    None if there is none or it cannot be read: that only means more work.
    """
    folder, name = posixpath.split(document)
    try:
        repository = open_repository(project.root)
        outs, objects = repository.working_outs(), repository.objects()
        if offline:
            objects = replace(objects, remote=None)
        if folder in outs:
            content = objects.read(objects.listing(outs[folder], folder)[name], document)
        else:
            content = (project / document).read_bytes()
        manifest = Manifest.from_bytes(content, document)
    except (Error, OSError, KeyError):
        return None
    return Previous(manifest, revision_of(content), outs, None, None, repository, objects, content)
