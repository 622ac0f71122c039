"""Files of signatures, against Python's own sorting."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardmill.rows.corpus_step import SignatureFiles
from shardmill.rows.dedup import find_duplicates
from shardmill.rows.signatures import merge_signatures, write_signatures

# Words that are equal, nearly equal, or at the edge of a range.
WORDS = st.sampled_from([0, 1, 2**48 - 1, 2**48, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1)
FILES = st.lists(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=20), min_size=1, max_size=4)


@given(FILES, st.sampled_from([300, 10**9]), st.booleans())
def test_files_merge_in_order_and_the_first_copy_is_kept(tmp_path_factory, files, memory, distinct):
    folder, records, paths = tmp_path_factory.mktemp("prints"), [], []
    kind = "groups-train" if distinct else "rows"
    for number, prints in enumerate(files):
        own = [(*words, len(records) + place) for place, words in enumerate(prints)]
        paths.append(folder / str(number))
        write_signatures(paths[-1], np.array(own, np.uint64), kind)
        records += own
    firsts = set({record[:2]: record for record in reversed(records)}.values())

    merge_signatures(paths, folder / "merged", memory, kind)
    merged = np.fromfile(folder / "merged", "<u8").reshape(-1, 3).tolist()
    assert list(map(tuple, merged)) == sorted(firsts if distinct else records)
    [dropped], _ = find_duplicates([SignatureFiles("train", paths)], memory)
    first_of = {record[:2]: record[2] for record in firsts}
    assert dropped.tolist() == [(r[2], 0, first_of[r[:2]], 1) for r in records if r not in firsts]
