"""Views and mixes by tokens, through real builds and the Loader."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Dataset, Error, Loader, Mix
from tests.building import build
from tests.loading.datasets import check_rows, dataset, ids, numbered, pieces_of, tokens_of
from tests.loading.test_resume import ranks, rows_of, run

ROWS = 260
SIZINGS = [
    {"batch_size": 9},
    {"max_tokens": 200},
    {"batch_size": 2, "pack": 99},
    {"batch_size": 3, "pack": 32, "cut": True},
]


def kind_of(row):
    return "rare" if row % 26 == 0 else "some" if row % 5 == 0 else "most"


def labelled(rows):
    return {**numbered(rows), "kind": list(map(kind_of, rows))}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two generations."""
    folder, columns = tmp_path_factory.mktemp("rows"), {"kind": {"type": "label"}}
    build(folder, {"a.parquet": labelled(range(230))}, columns=columns)
    data = dataset(folder, labelled(range(230, ROWS)), "b.parquet", columns=columns)
    assert len(data.reader.generations) == 2
    return data


@pytest.fixture(scope="module")
def stored(data):
    """The `id` of each row, by its row id."""
    return data.to_arrow()["id"].to_pylist()


@pytest.fixture
def reads(data, monkeypatch):
    """Each block that is read, with its generation."""
    found, read_blocks = [], data.reader.read_blocks

    def recording(generation, blocks, *rest):
        found.extend((generation, int(block)) for block in blocks)
        return read_blocks(generation, blocks, *rest)

    monkeypatch.setattr(data.reader, "read_blocks", recording)
    return found


def blocks_holding(data, row_ids):
    blocks = [
        (g, block)
        for g in range(len(data.reader.generations))
        for block, rows in enumerate(data.reader.blocks(g)["rows"])
        for _ in range(rows)
    ]
    return {blocks[row] for row in row_ids}


CONDITIONS = {
    "id % 3 = 0": lambda row: row % 3 == 0,
    "kind IN ('rare', 'some')": lambda row: kind_of(row) != "most",
    "len(tokens) > 30 OR name = 'r6'": lambda row: len(tokens_of(row)) > 30 or row == 6,
    "id >= 230": lambda row: row >= 230,
    "id < 0": lambda row: False,
}


def epoch_of(source, world_size, **options):
    """Every rank's batches, which must be as many as promised."""
    loaders = ranks(source, world_size, **options)
    promised = len(loaders[0])
    steps = list(zip(*loaders, strict=True))
    assert len(steps) == promised
    return [batch for step in steps for batch in step]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(list(CONDITIONS)), max_size=2),
    st.none() | st.integers(0, 99),
    st.sampled_from(SIZINGS),
    st.sampled_from(["1GB", "9kB"]),
    st.integers(1, 4),
)
def test_each_chosen_row_comes_once_in_equal_steps(
    data, stored, conditions, seed, sizing, window, world_size
):
    view, chosen = data, range(ROWS)
    if seed is not None:
        chosen = np.random.default_rng(seed).permutation(ROWS)[: 2 * seed].tolist()
        view = data.select(chosen)
    for condition in conditions:
        view = view.where(condition)
        chosen = [row for row in chosen if CONDITIONS[condition](stored[row])]
    expected = [stored[row] for row in sorted(chosen)]
    assert (len(view), view.to_arrow()["id"].to_pylist()) == (len(expected), expected)
    batches = epoch_of(view, world_size, **sizing, window=window, row_ids=True)
    assert [stored[row] for batch in batches for row in batch["row_id"]] == ids(batches)
    tokens = Counter(
        (row, t) for batch in batches for row, piece in pieces_of(batch) for t in piece
    )
    assert tokens == Counter((row, token) for row in expected for token in tokens_of(row))
    rows = set(ids(batches)) if "cut" in sizing else ids(batches)
    assert sorted(rows) == sorted(expected)
    if "max_tokens" in sizing:
        assert all(batch["tokens"].numel() <= 200 for batch in batches)


SOURCES = {
    "where": lambda data: data.where("id % 7 = 0"),
    "select": lambda data: data.select(range(5, ROWS, 6)),
    "balanced": lambda data: data.where("id % 7 = 0").balanced("kind"),
    "mix": lambda data: Mix([data.where("id < 20"), data.balanced("kind")], [1, 1], rows=44),
    "tokens": lambda data: Mix([data.where("id < 20"), data], [1, 3], rows=44, by="tokens"),
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("sizing", range(len(SIZINGS)))
def test_a_state_from_every_step_resumes_on_any_world_size(data, name, sizing):
    turn = list(SOURCES).index(name) + sizing
    before, after = [(3, 1), (2, 3), (3, 2)][turn % 3]
    options = {**SIZINGS[sizing], "window": ["1GB", "6kB"][turn % 2]}
    loaders = ranks(SOURCES[name](data), before, **options)
    run(loaders)
    (steps, states), (next_epoch, _) = run(loaders), run(loaders)
    again = SOURCES[name](data)
    for done, state in enumerate(states, 1):
        rest = steps[done:] or next_epoch
        assert run(ranks(again, before, state, **options))[0] == rest
        resumed = ranks(again, after, state, **options)
        promised = resumed[0].remaining
        others = run(resumed)[0]
        assert (len(others), rows_of(others)) == (promised, rows_of(rest))


def test_a_state_of_another_view_is_refused(data):
    views = [
        data,
        data.balanced("kind"),
        data.where("id < 9"),
        data.where("id > 250"),
        data.select(range(9)),
        data.select(range(1, 10)),
        Mix([data], [1], by="tokens"),
    ]
    for saved in views:
        state = Loader(saved, 4).state_dict()
        for other in (view for view in views if view is not saved):
            with pytest.raises(Error, match="The loader state is for"):
                Loader(other, 4).load_state_dict(state)
    assert Loader(data, 4).state_dict()["data"][0].keys() == {"revision", "split", "rows"}


def test_a_view_goes_by_position_and_traces_by_row_id(data, stored):
    view = pickle.loads(pickle.dumps(data.select(torch.tensor([250, 7, 30]))))
    assert [row["id"] for row in view] == [stored[7], stored[30], stored[250]]
    assert (view[-1], view.trace(250)) == (data[250], data.trace(250))
    assert view[1:] == [data[30], data[250]]
    assert Mix([view, view]).locate(ROWS + 30) == (1, 30)
    with pytest.raises(IndexError, match="the view has 3 rows"):
        view[3]
    with pytest.raises(Error, match="no shards"):
        view.shards  # noqa: B018
    assert len(data) == ROWS


def test_the_record_and_the_repr_name_the_view(data):
    view = data.balanced("kind").where("id < 9")
    assert view.record() == data.record() | {"rows": 9, "view": "where('id < 9').balanced('kind')"}
    assert ").where('id < 9').balanced('kind'): 9 rows" in repr(view)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: data.select([3, 5, 3]), "row 3 more than once"),
        (lambda data: data.select([-1]), "no row -1"),
        (lambda data: data.select([ROWS]), f"no row {ROWS}"),
        (lambda data: data.select([0.5]), "cannot take float64"),
        (lambda data: data.select(4), "cannot take int"),
        (lambda data: data.select(np.ones(ROWS, bool)), "not a mask"),
        (lambda data: data.select([1, 2]).select([0, 1]), "lacks row 0"),
        (lambda data: data.where("knd = 'rare'"), "no column 'knd'.*kind"),
        (lambda data: data.where("id <"), "not a SQL condition"),
        (lambda data: data.where("random() < 0.5"), "random"),
        (lambda data: data.where(lambda row: True), "give their ids to select"),
        (lambda data: data.where("name::INT > 0"), r"as INT32.*from a.parquet, position \d"),
        (lambda data: data.balanced("knd"), "no column 'knd'.*kind"),
        (lambda data: data.balanced("tokens"), "one class for each row"),
        (lambda data: data.balanced("kind").balanced("id"), "already"),
        (lambda data: data.balanced("kind")[0], "only a Loader or a Mix"),
        (lambda data: data.balanced("kind").to_arrow(), "only a Loader or a Mix"),
        (lambda data: Mix([data], [1], by="words"), 'by must be "rows" or "tokens"'),
        (lambda data: Mix([data.where("len(tokens) = 0")], [1], by="tokens"), "has none"),
    ],
)
def test_what_makes_no_view_is_refused(data, make, message):
    with pytest.raises(Error, match=message):
        make(data)


def test_a_condition_that_chooses_nothing_is_reported(data, caplog):
    assert list(Loader(data.where("kind = 'Rare'").balanced("kind"), 4)) == []
    assert "chooses none of the 260 rows" in caplog.text


@pytest.mark.parametrize("form", ["kind != {}", "{} <> KIND OR id < 0", "kind NOT IN ('rare', {})"])
def test_a_misspelt_class_is_reported_though_rows_are_chosen(data, caplog, form):
    assert len(data.where(form.format("'rare'") + " AND name != 'any text'")) and not caplog.text
    assert len(data.where(form.format("'ra''re'")))
    assert caplog.messages == ["where: 'kind' has no class \"ra're\". Did you mean 'rare'?"]


def test_only_blocks_with_a_chosen_row_are_read(data, stored, reads):
    chosen = [3, 4, 100, 255]
    view = data.select(chosen).where("id >= 0 AND 'only here' != ''").balanced("id")
    assert sorted(ids(Loader(view, max_tokens=100))) == sorted(stored[row] for row in chosen)
    assert set(reads) == blocks_holding(data, chosen)


def test_a_mask_is_kept_for_each_generation_and_made_again_if_damaged(tmp_path, monkeypatch):
    def opened():
        data, read = Dataset(tmp_path / "project", cache_dir=tmp_path / "cache"), set()
        read_blocks = data.reader.read_blocks
        monkeypatch.setattr(
            data.reader, "read_blocks", lambda g, *rest: read.add(g) or read_blocks(g, *rest)
        )
        return len(data.where("id % 2 = 0")), read

    build(tmp_path / "project", {"a.parquet": numbered(range(100))})
    assert [opened(), opened()] == [(50, {0}), (50, set())]
    build(tmp_path / "project", {"b.parquet": numbered(range(100, 104))})
    assert opened() == (52, {1})
    for entry in (tmp_path / "cache").rglob("*.view"):
        entry.write_bytes(entry.read_bytes()[:-9] + b"\xff" * 9)
    assert opened() == (52, {0, 1})


def test_a_view_streams_only_its_blocks_from_a_remote(project, clone, store, tmp_path):
    local, remote = Dataset(project), Dataset(clone, cache_dir=tmp_path / "cache")
    chosen = [5, 1500, 3100]
    expected = local.select(chosen).where("category != 'new'")
    [batch] = Loader(remote.select(chosen).where("category != 'new'"), 4, shuffle=False)
    assert batch["text"][batch["text_mask"]].tolist() == [t for r in expected for t in r["text"]]
    assert len(expected) == 2
    shards = sum(shard.size for g in local.reader.generations for shard in g.shards)
    assert sum(store.sent) < shards / 5


def test_lists_of_labels_go_by_name_and_cannot_be_balanced(tmp_path):
    table = {"id": [0, 1, 2, 3], "genres": [["war", "comedy"], [], ["comedy"], ["war"]]}
    data = dataset(tmp_path, table, columns={"genres": {"type": "label", "multiple": True}})
    assert sorted(ids(Loader(data.where("'comedy' IN genres"), 4))) == [0, 2]
    with pytest.raises(Error, match="one class for each row"):
        data.balanced("genres")


def test_a_view_of_short_rows_fits_a_budget_that_the_whole_does_not(data):
    short = data.where("len(tokens) <= 10")
    for sizing in ({"max_tokens": 10}, {"batch_size": 1, "pack": 10}):
        assert len(ids(Loader(short.balanced("kind"), **sizing))) == len(short)
    with pytest.raises(Error, match="longest takes 40"):
        Loader(data.balanced("kind"), max_tokens=10)


@pytest.mark.parametrize("sizing", SIZINGS[:3])
@pytest.mark.parametrize("window", ["1GB", "20kB"])
def test_balanced_classes_share_each_epoch_and_their_rows_take_turns(data, sizing, window):
    loader, times = Loader(data.balanced("kind"), **sizing, window=window), Counter()
    for _ in range(3):
        promised, totals, batches = len(loader), loader.step_tokens(), list(loader)
        assert (promised, totals) == (len(batches), [b["tokens_mask"].sum() for b in batches])
        for batch in batches:
            check_rows(batch)
        assert sorted(Counter(map(kind_of, ids(batches))).values()) == [86, 87, 87]
        times.update(ids(batches))
        for kind in data.classes["kind"]:
            counts = [times[row] for row in range(ROWS) if kind_of(row) == kind]
            assert max(counts) - min(counts) <= 1
    assert len(times) == ROWS


def test_many_classes_cost_one_read_of_each_block_and_a_lone_row_is_spread(tmp_path, monkeypatch):
    rows = np.arange(6000)
    table = {"id": rows, "many": np.sqrt(rows).astype(int), "lone": rows == 17}
    data = dataset(tmp_path, table | {"x": [[1.0] * 64] * len(rows)})
    many, lone = data.balanced("many"), data.balanced("lone")
    read, read_blocks = [], data.reader.read_blocks
    monkeypatch.setattr(
        data.reader, "read_blocks", lambda g, ids, c: read.extend(ids) or read_blocks(g, ids, c)
    )
    assert len(ids(Loader(many, 20, window="1MB"))) == len(rows)
    assert len(read) < 1.15 * len(data.reader.blocks(0))
    is_lone = np.array(ids(Loader(lone, 20, window="1MB"))) == 17
    assert all(0.35 < tenth.mean() < 0.65 for tenth in np.array_split(is_lone, 10))


def test_rows_without_a_class_must_be_left_out_first(tmp_path):
    data = dataset(tmp_path, {"id": [0, 1, 2, 3, 4], "city": ["a", None, "a", "a", "b"]})
    with pytest.raises(Error, match="1 rows have no 'city'"):
        data.balanced("city")
    assert ids(Loader(data.where('"city" IS NOT NULL').balanced("city"), 4)).count(4) == 2


@pytest.mark.parametrize("sizing", [SIZINGS[0], SIZINGS[3]])
def test_each_epoch_of_a_mix_by_tokens_meets_the_weights(data, sizing):
    short, long = data.where("len(tokens) < 14"), data.where("len(tokens) >= 14")
    mix = Mix([short, long], [0.7, 0.3], by="tokens", rows=500)
    loader, times = Loader(mix, **sizing), Counter()
    for _ in range(5):
        pieces = [piece for batch in loader for piece in pieces_of(batch)]
        tokens = Counter(len(tokens_of(row)) < 14 for row, piece in pieces for _ in piece)
        assert tokens[True] / tokens.total() == pytest.approx(0.7, abs=0.01)
        assert "cut" in sizing or len(pieces) == len(mix) == 500
        times.update(row for row, _ in pieces)
    assert len(times) == ROWS


def test_a_balanced_view_is_mixed_by_the_tokens_of_the_rows_that_it_gives(tmp_path):
    lengths = [40] * 10 + [2] * 190
    data = dataset(tmp_path, {"tokens": [[1] * n for n in lengths], "n": lengths})
    mix = Mix([data.balanced("n"), data], [1, 1], by="tokens", rows=4000)
    [batch] = Loader(mix, 4000, row_ids=True)
    share = batch["tokens_length"][batch["row_id"] < 200].sum() / batch["tokens_length"].sum()
    assert share == pytest.approx(0.5, abs=0.01)
