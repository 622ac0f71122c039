"""Opening again the datasets that a run has read, from the names that it saved."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from shardmill.base.errors import Error
from shardmill.revisions.dataset import Dataset
from shardmill.revisions.repository import Repository
from shardmill.revisions.resolve import resolve
from shardmill.revisions.revision import Revision


class Reopener:
    """Finds revisions by their digests, in the projects of some datasets that are open.

    `projects` says where each revision was once opened. That place is tried for a revision that
    none of those projects has, as when its dataset has left the mix.
    """

    def __init__(self, datasets: Sequence[Dataset], projects: Mapping[str, str]) -> None:
        self._projects, self._cache = projects, datasets[0].repository.cache
        self._repositories = {data.repository.name: data.repository for data in datasets}
        self._revisions = {data.revision: data._revision for data in datasets}
        self._datasets = {(d.revision, d.split, d.view.name): d for d in datasets}
        self._searched: set[str] = set()

    def is_related(self, digest: str) -> bool:
        """Whether a revision is known to be of one of the open datasets' projects."""
        if self._projects.get(digest) in self._repositories:
            return True
        revision = self._revision(digest)
        return revision is not None and revision.repository.name in self._repositories

    def dataset(self, digest: str, split: str, view: str | None) -> Dataset:
        if (digest, split, view) not in self._datasets:
            if (revision := self._revision(digest)) is None:
                raise self._lost(digest)
            data = Dataset._of(revision, split)
            self._datasets[digest, split, view] = data._with(data.view.named(view))
        return self._datasets[digest, split, view]

    def _revision(self, digest: str) -> Revision | None:
        if digest not in self._revisions and digest not in self._searched:
            self._searched.add(digest)
            # A search that fails goes through a project's whole history, so the likeliest is first.
            home = self._projects.get(digest)
            names = sorted(self._repositories, key=lambda name: name != home)
            for name in dict.fromkeys([*names, home] if home else names):
                with suppress(Error):
                    repository = self._repositories.get(name)
                    repository = repository or Repository.open(name, self._cache, None)
                    self._revisions[digest] = resolve(repository, digest)
                    break
        return self._revisions.get(digest)

    def _lost(self, digest: str) -> Error:
        home = self._projects.get(digest)
        places = " or ".join(dict.fromkeys([*self._repositories, *filter(None, [home])]))
        return Error(
            f"The run read revision {digest}, which can no longer be opened in {places}, so the "
            "rows that it gave are not known. If it is of another project, put that project's "
            "Dataset in the Mix with the weight 0. If it was published elsewhere, run `git fetch "
            "--tags`. A build that was neither published nor recorded is replaced by the next, "
            "and `shardmill gc --keep` gives up old ones; then start afresh, without the state."
        )
