import pyarrow as pa
import pytest

from shardmill import Error
from shardmill.readers.reading import Chunk
from shardmill.rows.row_steps import StepAtWork, SteppedSource
from shardmill.rows.step import RowStep, StepOutput
from shardmill.rows.tally import StepTally

ROWS = pa.record_batch({"n": [0, 1, 2, 3]})


class Given(RowStep):
    def apply(self, chunk):
        return self.params(chunk)


def stepped(apply):
    step = Given("given", apply, None)
    work = StepAtWork(step, step.submit, StepTally("given"))
    return list(SteppedSource([work], "a.csv", [Chunk(ROWS, str)]))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (StepOutput(ROWS[:2], [0, 1, 2, 3]), "2 rows and 4 parents"),
        (StepOutput(ROWS, [0, 1]), "4 rows and 2 parents"),
        (StepOutput(ROWS[:1], [4]), "parents that are not row numbers"),
        (StepOutput(ROWS[:1], [-1]), "parents that are not row numbers"),
        (StepOutput(ROWS, [True] * 4), "parents that are not row numbers"),
        (StepOutput(ROWS[:1], [0], {9: "odd"}), "bad rows that are not row numbers"),
        (StepOutput(ROWS[:1], [0], {0: "odd"}), "a row both as bad and as a parent"),
        (StepOutput(ROWS.select([]), [0, 1, 2, 3]), "rows without a column"),
        (StepOutput(pa.table(ROWS), [0, 1, 2, 3]), "its rows as a Table"),
        (ROWS, "a RecordBatch, and not a StepOutput"),
    ],
)
def test_an_output_that_would_lose_or_miscount_rows_is_refused(output, message):
    with pytest.raises(Error, match=f"a.csv: the step rows.given gave {message}"):
        stepped(lambda _: output)


def test_a_filter_must_judge_every_row():
    with pytest.raises(Error, match="2 truth values for 4 rows"):
        stepped(lambda chunk: StepOutput.keeping(chunk, [True, True]))


def test_a_step_may_give_no_rows():
    assert stepped(lambda _: StepOutput(ROWS[:0], [])) == []
