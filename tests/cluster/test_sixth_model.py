"""The model of docs/adding-a-model.md, installed as a package of its own."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import av
import numpy as np
import pytest
import requests

from frameloom.models.catalog import presets
from services import ROOT, free_ports
from support.commands import FRAMELOOM, clean_environment, run, run_json, started


@pytest.fixture(scope="module")
def plug_in(squares, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plug-in")
    source = shutil.copytree(ROOT / "examples/nextframe", folder / "source")
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site", source]
    run([sys.executable, "-m", "pip", *install])
    path = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    there = {"env": clean_environment(folder, PYTHONPATH=path), "cwd": folder}

    def command(*words):
        return run_json([*FRAMELOOM, *words], **there)

    trained = command("train", "nextframe-tiny", "--data", squares.url, "--name", "next", "--steps", 100)
    return SimpleNamespace(folder=folder, there=there, command=command, trained=trained, model=trained["model"])


def planes(file):
    with av.open(file) as container:
        return [(frame.to_ndarray(), frame.colorspace, frame.color_trc) for frame in container.decode(video=0)]


def test_it_learns_and_has_a_command_and_an_endpoint_that_keep_sound_colour_and_planes(plug_in):
    metrics, video = plug_in.trained["metrics"], plug_in.folder / "in.mp4"
    assert metrics["val/psnr"] > metrics["baseline/repeat/psnr"] + 1
    assert "extend" in run([*FRAMELOOM, "--help"], **plug_in.there).stdout
    sources = "-f lavfi -i testsrc2=s=96x54:r=25:d=0.4 -f lavfi -i sine=d=0.4"
    tags = "-pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67"
    subprocess.run(["ffmpeg", "-v", "error", *sources.split(), *tags.split(), video], check=True)

    result = plug_in.command("extend", plug_in.model, video, "--frames", 2, "--crf", 0, "-o", "out.mp4")
    assert (result["frames"], result["seconds"]) == (12, 0.48)
    before, after = planes(video), planes(plug_in.folder / "out.mp4")
    np.testing.assert_equal(after[:10], before)
    assert after[10][1:] == before[9][1:] and np.abs(after[10][0] - before[9][0].astype(int)).mean() < 40
    with av.open(plug_in.folder / "out.mp4") as container:
        assert len(container.streams.audio) == 1

    with started([*FRAMELOOM, "serve", plug_in.model, "--port", *free_ports(1), "--json"], **plug_in.there) as server:
        endpoint = json.loads(server.stdout.readline() or server.stderr.read())["endpoint"]
        answer = requests.post(endpoint, {"frames": 2, "crf": 0}, files={"input": video.read_bytes()}, timeout=60)
    assert endpoint.endswith("/extend")
    np.testing.assert_equal(planes(io.BytesIO(answer.content)), after)


def test_its_requirements_say_where_it_and_frameloom_came_from(plug_in, squares):
    [requirements] = plug_in.folder.glob("artifacts/*/artifacts/model-100-*/requirements.txt")
    lines = requirements.read_text().splitlines()
    assert f"frameloom-nextframe @ {(plug_in.folder / 'source').as_uri()}" in lines
    assert [line.split()[:2] for line in lines if re.match("frameloom[ =]", line)] == [["frameloom", "@"]]
    assert plug_in.command("promote", plug_in.model, "--data", squares.url)["promoted"]


@pytest.mark.slow
def test_it_sweeps_and_reports(plug_in, squares):
    data = ["--data", squares.url]
    swept = plug_in.command("sweep", "nextframe-tiny", *data, "--name", "next", "--trials", 2, "--steps", 8)
    assert [swept["model"], len(swept["trials"])] == ["models:/next/2", 2]
    result = plug_in.command("evaluate", plug_in.model, swept["model"], *data, "--html", "r.html")
    assert result["metrics"]["psnr"] > result["baselines"]["repeat"]["psnr"] + 1


def test_nothing_in_the_package_names_it():
    files = (ROOT / "platform").rglob("*.py")
    assert [file for file in files if re.search('nextframe|"extend"', file.read_text(), re.IGNORECASE)] == []


def test_the_loop_stream_sweep_registry_and_report_name_no_model():
    families = re.compile("|".join({preset.config.family for preset in presets().values()}), re.IGNORECASE)
    for folder in ("training", "cluster", "tracking", "evaluation", "inference", "clips"):
        files = [file for file in (ROOT / "platform/frameloom" / folder).rglob("*") if file.suffix in (".py", ".html")]
        assert files and [file.name for file in files if families.search(file.read_text())] == []
