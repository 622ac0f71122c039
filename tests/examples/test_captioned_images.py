import pytest

from tests.examples.running import accuracies, project_for, run


@pytest.mark.slow
def test_pictures_are_matched_with_their_captions(tmp_path):
    run("draw_shapes.py", tmp_path / "raw")
    project = project_for("captioned_images.yaml", tmp_path, {})

    # One in eight is chance, which is all that captions joined to the wrong pictures would give.
    assert accuracies(run("captioned_images.py", project))[-1] > 80
