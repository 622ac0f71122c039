import pytest

from shardmill.base.errors import Error
from shardmill.flows.run_names import name_of_failure
from tests.building import build

FOLDER = "exports/customers-of-the-northern-region/2026/december/after-the-second-correction"


@pytest.mark.parametrize(
    ("name", "place"),
    [("a.csv", "train: a.csv, line 3: "), (f"{'long' * 20}.csv", "")],
)
def test_a_name_keeps_the_cause_and_as_much_of_the_place_as_fits(tmp_path, name, place):
    with pytest.raises(Error) as raised:
        build(tmp_path, {f"{FOLDER}/{name}": "x\n1\nb\n"}, columns={"x": {"type": "number"}})
    cause = "number column 'x': it cannot be read as double"
    assert name_of_failure(raised.value) == f"Failed: {place}{cause}"


def test_an_error_without_a_message_is_named_by_its_type():
    assert name_of_failure(MemoryError()) == "Failed: MemoryError"
