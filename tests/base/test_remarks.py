import pytest

from shardmill import Error
from shardmill.base.remarks import Remarks, collecting, count, warn


def said_by(jobs):
    total = Remarks()
    for names in jobs:
        with collecting() as remarks:
            for name in names:
                warn("odd", f"{name} is odd.")
                count("odd files")
        total.add(remarks)
    return total


def test_remarks_add_up_to_the_same_however_the_work_is_divided(caplog):
    whole = said_by(["abcdef"])
    assert whole == said_by(["fe", "a", "dcb"])
    assert whole.messages() == ["a is odd.", "b is odd.", "c is odd. There are more like this."]
    assert whole.counts == {"odd files": 6}
    assert not caplog.text


def test_a_failure_does_not_lose_the_warnings_before_it(caplog):
    with pytest.raises(Error), collecting():
        warn("header", "Line 1 may be a title.")
        raise Error("There is no column 'x'.")
    assert caplog.messages == ["Line 1 may be a title."]
