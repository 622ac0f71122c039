"""Recording a source that has a .dvc file."""

import os
from collections.abc import Callable

from dvc.repo import lock_repo
from dvc_data.hashfile.db import add_update_tree
from dvc_data.hashfile.meta import Meta
from dvc_data.hashfile.tree import Tree

from shardmill.pipeline.dvc_repo.repository import open_repo, require_cached
from shardmill.project import Project


def record_added(
    project: Project, name: str, amend: Callable[[str, str, dict[str, str]], dict[str, str]]
) -> bool:
    """Do what `dvc add` would for the .dvc file `name`, but leave the user's files unlinked.

    For a folder, `amend` gets its path, its old address and each file's MD5, and returns the
    listing to record. The result is False for an import, which is not ours to change or push.
    """
    with open_repo(project) as repo, lock_repo(repo), repo.scm_context(quiet=True):
        [stage] = repo.stage.load_file(name)
        if stage.deps:
            return False
        before = [out.hash_info for out in stage.outs]
        for out in stage.outs:
            if not out.exists or not (out.changed_checksum() or out.changed_cache()):
                continue
            old = out.hash_info
            out.save()
            out.commit(relink=False)
            require_cached([out])
            if out.use_cache and old.isdir and out.hash_info.isdir:
                here = {"/".join(key): md5.value for key, _, md5 in out.obj}
                if (listing := amend(os.path.relpath(out.fs_path), old.value, here)) != here:
                    tree = Tree.from_list([{"relpath": p, "md5": m} for p, m in listing.items()])
                    tree.digest()
                    out.obj, out.hash_info = add_update_tree(out.cache, tree), tree.hash_info
                    out.meta = Meta(isdir=True, nfiles=len(listing))
        if [out.hash_info for out in stage.outs] != before:
            stage.dump()
        return True
