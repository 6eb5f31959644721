"""The learning runs that are short enough for every test run."""

import json
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from frameloom.datasets.synthetic import write_arrays
from frameloom.fields import with_fields
from frameloom.media.reader import open_video
from frameloom.models.catalog import preset
from support.browser import browser_page
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run


def test_in_150_steps_a_generator_beats_the_cross_fade_on_unseen_clips(learn, tmp_path):
    """Untrained, it is level with the cross-fade."""
    config = with_fields(preset("p2p-tiny"), {"steps": 150, "model.test_samples": 2})
    _, scores = learn(config, write_arrays(tmp_path, gliding_squares(60)))
    assert scores["model"].means()["psnr"] > scores["cross-fade"].means()["psnr"] + 4


def changes(url, file):
    """From each frame to the next, in the left and in the right half of a video."""
    with urlopen(url) as data:
        file.write_bytes(data.read())
    with open_video(file) as video:
        frames = np.array([frame for _, frame in video.frames((320, 68), "stretch")], np.int16)
    return [half.mean((1, 2, 3)) for half in np.split(np.abs(np.diff(frames, axis=0)), 2, axis=2)]


def test_the_demo_shows_the_shipped_models_then_trains_two_and_reports_on_all(tmp_path):
    done = run([*FRAMELOOM, "demo", "--steps", 10, "--json"], env=clean_environment(tmp_path), cwd=tmp_path)
    result = json.loads(done.stdout)
    generator, interpolator = result["models"]
    assert (generator["model"], interpolator["model"]) == ("models:/demo-p2p-10/1", "models:/demo-bmbc-10/1")
    assert generator["psnr"]["model"] > generator["psnr"]["cross-fade"] + 0.1
    assert interpolator["psnr"]["model"] > interpolator["psnr"]["repeat"] + 3  # ten steps hardly beat the blend
    link = Path(result["report"]).as_uri()
    assert done.stderr.index(link) < done.stderr.index("sharding")

    with browser_page() as page:
        page.goto(link)
        assert generator["model"] in page.inner_text("main") and interpolator["model"] in page.inner_text("main")
        for video in page.locator("video").all():
            video.scroll_into_view_if_needed()
            page.wait_for_function("video => video.currentTime > 0", arg=video.element_handle())
        slowed, steadied = page.locator("video").evaluate_all("videos => videos.map(video => video.src)")
    held, smooth = changes(slowed, tmp_path / "slowed.mp4")
    assert np.median(smooth) > 3 * np.median(held) and smooth.max() < 0.75 * held.max()
    shaky, steady = changes(steadied, tmp_path / "steadied.mp4")
    assert np.median(steady) < 0.75 * np.median(shaky)
