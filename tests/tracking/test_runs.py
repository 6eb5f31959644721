import av
import numpy as np

from frameloom.evaluation.validation import validate
from frameloom.models.catalog import preset
from frameloom.tracking.connection import connect
from frameloom.tracking.runs import Run


def test_a_nested_run_whose_id_was_lost_is_taken_up_again():
    parent, first, again, other = (Run(connect(), None) for _ in range(4))
    parent.begin("sweep", {}, {})
    for run, name in ((first, "sweep-0"), (again, "sweep-0"), (other, "sweep-1")):
        run.begin(name, {"lr": 1}, {}, parent)
    assert first.id == again.id != other.id


def test_samples_are_logged_as_a_video_that_browsers_play(squares, tmp_path):
    model, run = preset("p2p-tiny").build().eval(), Run(connect(), None)
    run.begin("samples", {}, {})
    run.add(event := validate(squares, model, 7))
    with av.open(run.client.download_artifacts(run.id, "samples/step-0000007.mp4", str(tmp_path))) as video:
        assert (video.streams.video[0].codec.name, video.streams.video[0].pix_fmt) == ("h264", "yuv420p")
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]).astype(float)
    count = len(event.samples)
    errors = np.abs(frames[:count, None] - event.samples).mean((2, 3, 4))
    assert count > 2 and errors.argmin(1).tolist() == [*range(count)] and errors.diagonal().max() < 4
    assert len(frames) % count == 0 and len(frames) > count
