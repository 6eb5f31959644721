import pytest

from frameloom.datasets.synthetic import moving_shape, write_arrays
from frameloom.fields import with_fields
from frameloom.models.catalog import preset

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def shapes(private_home, tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("shapes"), ((f"{clip}", moving_shape(clip)[0]) for clip in range(400)))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_on_unseen_shapes_it_beats_black_and_frozen_keypoints_and_finds_the_shape(learn, shapes, seed):
    settings = {"steps": 1600, "seed": seed, "backbone": "", "test_clips": 32}
    _, scores = learn(with_fields(preset("monkeynet-small"), settings), shapes)
    model = scores["model"].means()
    for error in (model["l1"], scores["relative transfer"].means()["l1"]):  # only the second depends on training
        assert error < 0.6 * scores["black"].means()["l1"]
        assert error < 0.5 * scores["frozen keypoints"].means()["l1"]
    assert model["keypoint_error"] < 1.5
