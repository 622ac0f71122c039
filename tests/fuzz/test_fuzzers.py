import pytest

from tests.fuzz.fuzzers import FUZZERS, run_case


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FUZZERS)
def test_the_first_cases_give_an_error_or_the_right_rows(name, tmp_path):
    verdicts = {run_case(name, number, tmp_path) for number in range(60)}
    assert verdicts > {"read"}, "the inputs should be neither all sound nor all refused"


@pytest.mark.parametrize("number", [50696, 146484, 171042, 184505, 188287, 225185])
def test_a_cifar_batch_that_names_no_order_for_its_pixels_is_refused(number, tmp_path):
    assert run_case("cifar", number, tmp_path) == "refused"


def test_a_cifar_batch_that_has_lost_a_key_is_refused(tmp_path):
    assert run_case("cifar", 253000, tmp_path) == "refused"
