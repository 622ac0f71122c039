import pytest

from tests import real_tokenizers


@pytest.fixture(scope="session", autouse=True)
def fetched_tokenizers():
    real_tokenizers.fetch()
