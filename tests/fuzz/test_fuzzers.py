import pytest

from tests.fuzz.fuzzers import FUZZERS, run_case


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FUZZERS)
def test_the_first_cases_give_an_error_or_the_right_rows(name, tmp_path):
    verdicts = {run_case(name, number, tmp_path) for number in range(60)}
    assert verdicts > {"read"}, "the inputs should be neither all sound nor all refused"
