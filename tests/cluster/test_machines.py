"""Machines and settings unlike the one that runs the tests."""

import os
import sys

import pytest

from frameloom.cli.main import main
from frameloom.cluster import runtime
from frameloom.config import usable_cores
from frameloom.errors import UserError
from support.commands import clean_environment, run

APPLE_LAPTOP = """
import sys, types
from ray._private.accelerators import AppleGPUAcceleratorManager
from frameloom.cli.main import main
from frameloom.cluster import runtime

AppleGPUAcceleratorManager.get_current_node_num_accelerators = staticmethod(lambda: 1)
runtime.sys, runtime.usable_cores = types.SimpleNamespace(platform="darwin"), lambda: 4
sys.exit(main())
"""
BESIDE_AN_ACCELERATOR = """
import sys, torch
from frameloom.cluster.workers import Rendezvous

torch._C._get_accelerator = lambda: torch.device("mps")
Rendezvous().join(sys.argv[1], 0, 1)
torch.distributed.all_reduce(torch.ones(1))
print(torch.distributed.get_backend())
"""


@pytest.mark.slow
def test_an_apple_laptop_with_four_cores_trains_on_its_cpu_without_a_warning(squares, tmp_path):
    words = f"train p2p-tiny --data {squares.url} --name mac --steps 2".split()
    log = run([sys.executable, "-c", APPLE_LAPTOP, *words], env=clean_environment(tmp_path)).stderr
    assert "with 1 CPU worker." in log and "warn" not in log.lower()


def test_cpu_workers_talk_through_gloo_whatever_accelerator_is_there(tmp_path):
    assert run([sys.executable, "-c", BESIDE_AN_ACCELERATOR, tmp_path / "store"]).stdout.split()[-1] == "gloo"


def test_windows_is_pointed_to_wsl(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert main(["shard", "videos", "data"]) == 2
    assert "WSL" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "450000 100000"}, 4),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "9000000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "50000"}, 2),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize("has_bundle", [True, False])
def test_workers_get_the_drivers_aws_settings_and_keep_their_own_files_and_role(has_bundle, tmp_path, monkeypatch):
    settings = ["REQUEST_CHECKSUM_CALCULATION", "RESPONSE_CHECKSUM_VALIDATION", "USE_FIPS_ENDPOINT", "SESSION_TOKEN"]
    own = ["PROFILE", "CONFIG_FILE", "ROLE_ARN", "WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_FULL_URI"]
    (bundle := tmp_path / "ca.pem").touch()
    driver = {f"AWS_{name}": "driver" for name in settings + own} | {"AWS_CA_BUNDLE": str(bundle)}
    worker = dict.fromkeys(driver, "worker")
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", driver | {"FRAMELOOM_HOME": "home"})
        hook = runtime._forward_variables()
        if not has_bundle:
            bundle.unlink()
        patch.setattr(os, "environ", worker)
        hook()
    assert {worker[f"AWS_{name}"] for name in settings} == {"driver"}
    assert {worker[f"AWS_{name}"] for name in own} == {"worker"}
    assert worker["AWS_CA_BUNDLE"] == (str(bundle) if has_bundle else "worker")


@pytest.mark.parametrize("address", ["http://127.0.0.1:8265", "ray://localhost:10001"])
def test_an_address_for_jobs_is_explained(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(UserError, match="ray job submit"), runtime.connect():
        pass
