"""The model of docs/adding-a-model.md, installed as a package of its own."""

import os
import re
import shutil
import sys

import pytest

from frameloom.models.catalog import presets
from services import ROOT
from support.commands import FRAMELOOM, clean_environment, run, run_json


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_it_trains_sweeps_registers_and_reports(squares, tmp_path):
    source = shutil.copytree(ROOT / "examples/nextframe", tmp_path / "source")
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", source]
    run([sys.executable, "-m", "pip", *install])
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    there, data = {"env": clean_environment(tmp_path, PYTHONPATH=path), "cwd": tmp_path}, ["--data", squares.url]

    trained = run_json([*FRAMELOOM, "train", "nextframe-tiny", *data, "--name", "next", "--steps", 100], **there)
    swept = run_json(
        [*FRAMELOOM, "sweep", "nextframe-tiny", *data, "--name", "next", "--trials", 2, "--steps", 8], **there
    )
    assert [trained["model"], swept["model"], len(swept["trials"])] == ["models:/next/1", "models:/next/2", 2]
    result = run_json([*FRAMELOOM, "evaluate", trained["model"], swept["model"], *data, "--html", "r.html"], **there)
    assert result["metrics"]["psnr"] > result["baselines"]["repeat"]["psnr"] + 1
    assert run_json([*FRAMELOOM, "promote", trained["model"], *data], **there)["promoted"]


def test_the_loop_stream_sweep_registry_and_report_name_no_model():
    families = re.compile("|".join({preset.config.family for preset in presets().values()}), re.IGNORECASE)
    for folder in ("training", "cluster", "tracking", "evaluation", "serving", "clips"):
        files = [file for file in (ROOT / "platform/frameloom" / folder).rglob("*") if file.suffix in (".py", ".html")]
        assert files and [file.name for file in files if families.search(file.read_text())] == []
