import logging

from shardmill.base.step_result import StepResult


class Counted(StepResult):
    def describe(self):
        return "train: 5 rows\nwarning: 1 row"  # a split may have any name


def test_a_result_shows_each_warning_once_and_only_a_warning_as_one(caplog):
    caplog.set_level(logging.INFO)
    result = Counted(warnings=["Odd."])

    result.log("reshuffle")

    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", "reshuffle: train: 5 rows\n  warning: 1 row"),
        ("WARNING", "Odd."),
    ]
    assert result.summary() == "train: 5 rows\nwarning: 1 row\nwarning: Odd."
