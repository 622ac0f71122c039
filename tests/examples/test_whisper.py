import re

import numpy as np
import pytest

from tests.examples.running import project_for, run
from tests.readers.samples import wav


@pytest.mark.slow
def test_whisper_learns_the_transcripts_of_recordings_that_it_can_hear_whole(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    files = {
        f"{n}.wav": wav(8000 * np.sin(np.arange(seconds * 8000) * pitch))
        for n, (seconds, pitch) in enumerate([(1, 0.2), (2, 0.6), (31, 0.4)])
    }
    table = "file_name,text\n0.wav,A low tone.\n1.wav,A tone that is high.\n2.wav,A long one.\n"
    project = project_for("whisper.yaml", tmp_path, files | {"metadata.csv": table})
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # the example fetches the model by its name

    output = run("whisper.py", project, "--steps", "2", "--batch-size", "2")

    first, second = map(float, re.findall(r"loss ([\d.]+)", output))
    assert second < first < 10  # an untrained model's is 10.9
