from itertools import count

import pytest

from tests.readers.reading import read_all
from tests.readers.samples import tar_of, zip_of


@pytest.fixture(params=["folder", "zip", "tar"])
def read_set(request, tmp_path):
    """Reads files as a folder, and again as each kind of archive: all must give the same."""
    numbers = count()

    def read(files, **settings):
        if request.param != "folder":
            files = {f"set.{request.param}": {"zip": zip_of, "tar": tar_of}[request.param](files)}
        return read_all(tmp_path / str(next(numbers)), files, **settings)

    return read
