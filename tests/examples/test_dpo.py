import json
import re

import pytest

from tests import real_tokenizers
from tests.examples.running import accuracies, project_for, run


def pair(asked, chosen, rejected):
    said = {"prompt": ("user", asked), "chosen": ("assistant", chosen)}
    said["rejected"] = ("assistant", rejected)
    return json.dumps({k: [{"role": role, "content": text}] for k, (role, text) in said.items()})


@pytest.mark.slow
def test_dpo_learns_to_prefer_the_chosen_completions(tmp_path):
    real_tokenizers.fetch()
    pairs = [pair(f"What follows {n}?", f"It is {n + 1}.", "No idea.") for n in range(4)]
    pairs.append(pair("Go on.", "and " * 300 + "yes", "and " * 300 + "no"))
    project = project_for("dpo.yaml", tmp_path, {"a.jsonl": "\n".join(pairs)})

    output = run("dpo.py", project)

    first, second, third = map(float, re.findall(r"4 pairs, loss ([\d.]+)", output))
    assert third < second < first == 0.693  # log 2, while the model is still its reference
    assert accuracies(output)[-1] == 100
