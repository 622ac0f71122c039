import pytest

from shardmill.sources.keeping.versions import named_among
from shardmill.sources.listing import globs, local

NAMES = ["a.csv", "b.txt", "x/c.csv", "x/y/d.csv", "x/y/e.txt", "z.csv/f.txt"]


@pytest.mark.parametrize("pattern", ["*", "*.csv", "**", "**/*.csv", "*/y", "x/**/?.txt", "[ab].*"])
def test_a_glob_takes_the_same_names_as_on_disk(site, pattern):
    hidden = ["x/.g.csv", ".h/i.csv"]
    site.write(dict.fromkeys([*NAMES, *hidden], "text\n")).use(f"raw/{pattern}")
    on_disk = {file.address for file in local.list_files(site.project, f"raw/{pattern}")}

    matching = {f"raw/{n}" for n in NAMES if globs.matches(pattern.split("/"), n.split("/"))}
    named = named_among(site.project, site.params, [f"raw/{n}" for n in (*NAMES, *hidden)])

    assert on_disk and matching == named == on_disk
