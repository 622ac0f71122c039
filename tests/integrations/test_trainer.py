from pathlib import Path

import pytest
import transformers

from shardmill import Error, Loader
from tests.examples.running import run
from tests.integrations import trainer_checks
from tests.integrations.tiny import llama, rows_dataset
from tests.integrations.trainer_checks import CHECKS, trainer_for


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return rows_dataset(tmp_path_factory.mktemp("trainer"))


@pytest.mark.parametrize(("check", "arguments"), CHECKS)
def test_on_one_process(data, tmp_path, check, arguments):
    check(data, tmp_path, *arguments)


@pytest.mark.slow
def test_on_two_processes(data, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    output = run(trainer_checks.__file__, data.record()["project"], tmp_path, processes=2)
    assert output.count("passed") == 2


def test_what_cannot_work_is_refused_with_the_remedy(data, tmp_path):
    with pytest.raises(Error, match="data_collator has no effect"):
        trainer_for(tmp_path, llama(), Loader(data, 4), data_collator=dict)
    with pytest.raises(Error, match="among 2 ranks, but Trainer has 1"):
        trainer_for(tmp_path, llama(), Loader(data, 4, rank=0, world_size=2)).train()
    classifier = llama(transformers.LlamaForSequenceClassification)
    with pytest.raises(Error, match="takes 'input_ids'.*batch_transform"):
        trainer_for(tmp_path, classifier, Loader(data, 4)).train()
