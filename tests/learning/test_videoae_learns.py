import pytest

from frameloom.datasets.synthetic.demo import sample_clips
from frameloom.fields import with_fields
from frameloom.media.reader import open_video
from frameloom.models.catalog import preset
from support.camera_moves import write_camera_moves

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def pictures():
    """Each split's come from another video."""
    found = {}
    for split, name in ("train", "bikes"), ("val", "carphone"), ("test", "bunny"):
        with open_video(next(path for path in sample_clips() if name in path.name)) as video:
            found[split] = [frame for _, frame in video.frames((256, 256))][::10]
    return found


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_new_views_beat_copying_and_a_frozen_pose_and_the_path_a_straight_one(learn, pictures, tmp_path, seed):
    dataset = write_camera_moves(tmp_path, pictures, clips=100, frames=10, ledge=True, seed=seed)
    _, scores = learn(with_fields(preset("videoae-small"), {"steps": 200, "seed": seed, "vgg": ""}), dataset)
    means = {name: own.means() for name, own in scores.items()}
    assert means["model"]["psnr"] > max(means["copy"]["psnr"] + 1.5, means["frozen pose"]["psnr"] + 2)
    assert means["model"]["ate"] < means["straight path"]["ate"] / 2


def test_middle_frames_beat_the_static_model(learn, pictures, tmp_path):
    dataset = write_camera_moves(tmp_path, pictures, clips=200, frames=10, objects=2)
    base = preset("videoae-small").build()
    _, scores = learn(with_fields(preset("videoae4d-small"), {"steps": 300, "vgg": ""}), dataset, base)
    assert scores["model"].means()["psnr"] > scores["M0"].means()["psnr"] + 0.85
