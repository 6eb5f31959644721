"""Videos to a bucket, to a job on a cluster from `ray start`, to the registry, to a clip."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from frameloom.media.reader import open_video
from frameloom.media.writer import write_clip, write_image
from services import ROOT, free_ports, wait_until
from support.commands import (
    FRAMELOOM,
    clean_environment,
    gliding_squares,
    python_without_frameloom,
    run,
    run_json,
    started,
)

RAY = ["-m", "ray.scripts.scripts"]


def copy_checkout(folder):
    for name in ("jobs", "platform"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    (folder / "videos").mkdir()
    for name, clip in gliding_squares().items():
        write_clip(str(folder / "videos" / f"{name}.mp4"), clip, 25)
    write_image(folder / "a.png", clip[0])
    write_image(folder / "b.png", clip[9])
    return folder


@pytest.fixture(scope="module")
def head(s3_server, tmp_path_factory):
    """A cluster that has the dependencies but not Frameloom, started in a copy of the checkout."""
    folder = tmp_path_factory.mktemp("head")
    project, bin = copy_checkout(folder / "project"), python_without_frameloom(folder / "env")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or the head probes cloud metadata addresses
    port, dashboard, agent, client = free_ports(4)
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as scratch:
        environment = clean_environment("", **s3_server) | {
            "HOME": str(folder),
            "PATH": f"{bin}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_worker_niceness": "0",
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
        }
        del environment["FRAMELOOM_HOME"]
        ports = f"--port={port} --dashboard-port={dashboard}"
        ports += f" --dashboard-agent-listen-port={agent} --ray-client-server-port={client}"
        with started(
            [bin / "python", *RAY, "start", "--head", "--block", *ports.split()], cwd=project, env=environment
        ):
            options = {"cwd": project, "env": environment}
            wait_until(lambda: run([sys.executable, *RAY, "job", "list"], **options))
            yield SimpleNamespace(project=project, options=options, logs=Path(scratch), address=f"127.0.0.1:{port}")


def submit(head, *arguments, **options):
    return run([sys.executable, *RAY, "job", "submit", *arguments], **head.options, **options).stdout


@pytest.mark.timeout(600)
def test_shard_submit_generate(head, footage, s3_server):
    on_cluster = head.options | {"env": head.options["env"] | {"RAY_ADDRESS": head.address}}
    sharded = run_json([*FRAMELOOM, "shard", footage / "videos", "s3://bucket/squares", "--size", "64"], **on_cluster)
    assert (sharded["videos"], sharded["frames"], sharded["rejected"]) == (10, 160, [])

    train = ["python", "jobs/train.py", "p2p-tiny", "--data", "s3://bucket/squares", "--name", "walk", "--workers", "2"]
    assert "Registered models:/walk/1" in submit(head, "--", *train)
    # From an uploaded folder, the job still finds the same run and registry, and extends them.
    output = submit(head, "--working-dir", ".", "--", *train, "--steps", "24", "--json")
    result = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    assert (result["model"], result["resumed_from"]) == ("models:/walk/2", 20)

    out = footage / "out.mp4"
    run(
        [
            *FRAMELOOM,
            "generate",
            "models:/walk/latest",
            footage / "a.png",
            footage / "b.png",
            "--frames",
            "10",
            "-o",
            out,
        ],
        **head.options,
    )
    with open_video(out) as video:
        frames = np.array([frame for _, frame in video.frames()], float)
    wanted = gliding_squares()["clip9"][[0, 9]]
    assert frames.shape == (10, 64, 64, 3)
    assert np.abs(frames[[0, -1]] - wanted).mean() < 8

    secret = s3_server["AWS_SECRET_ACCESS_KEY"].encode()
    files = [
        file for folder in (head.logs, head.project / ".frameloom") for file in folder.rglob("*") if file.is_file()
    ]
    assert [file for file in files if secret in file.read_bytes()] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_job_with_no_arguments_trains_the_demo(head):
    output = submit(head, "--", "python", "jobs/train.py", timeout=800)
    assert "trains the demo preset" in output
    assert "Registered models:/demo-p2p/1" in output


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_package_runs_the_main_job(footage, tmp_path, form):
    source, bin = copy_checkout(tmp_path / "source"), python_without_frameloom(tmp_path / "env")
    pip = [bin / "python", "-m", "pip"]
    if form == "wheel":
        run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source])
        package = next(tmp_path.glob("*.whl"))
    else:
        for step in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
            run(["git", *step.split()], cwd=source)
        package = f"git+{source.as_uri()}"
    run([*pip, "install", "--no-deps", "--no-build-isolation", "--ignore-installed", package])
    shutil.rmtree(source)

    options, frameloom = {"cwd": tmp_path, "env": clean_environment(tmp_path / "home")}, bin / "frameloom"
    run([frameloom, "shard", footage / "videos", "data", "--size", "64"], **options)
    model = run_json([frameloom, "train", "p2p-tiny", "--data", "data"], **options)["model"]
    run([frameloom, "generate", model, footage / "a.png", footage / "b.png", "-o", "out.npy"], **options)
    assert np.load(tmp_path / "out.npy").shape == (10, 64, 64, 3)
