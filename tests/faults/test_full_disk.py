"""On a real file system of a few megabytes, mounted where only the test can see it."""

import shlex
import subprocess

import numpy as np
import pytest

from support.commands import FRAMELOOM, clean_environment, run

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]


def on_a_small_disk(folder, script):
    """The script runs in `folder`, whose `disk` holds 4 MB. `fill` leaves 100 kB of it free."""
    (folder / "disk").mkdir()
    mount = "mount -t tmpfs -o size=4m none disk"
    if subprocess.run([*PRIVATE_MOUNTS, mount], cwd=folder).returncode:
        pytest.skip("needs permission to make a mount namespace")
    tools = f"""frameloom() {{ {shlex.join(FRAMELOOM)} "$@"; }}
        fill() {{ cat /dev/zero > disk/ballast 2>/dev/null || truncate -s -100k disk/ballast; }}"""
    return run([*PRIVATE_MOUNTS, f"{mount}\n{tools}\n{script}"], cwd=folder, env=clean_environment(folder / "home"))


def test_sharding_says_so_and_the_earlier_version_stays_whole(tmp_path):
    (tmp_path / "videos").mkdir()
    for name in ("videos/first", "second"):
        np.save(tmp_path / name, np.random.default_rng(len(name)).integers(0, 256, (40, 64, 64, 3), np.uint8))
    done = on_a_small_disk(
        tmp_path,
        """frameloom shard videos disk/data --size 64; cp disk/data/LATEST before; mv second.npy videos; fill
        if frameloom shard videos disk/data; then exit 9; fi
        cmp before disk/data/LATEST; frameloom data verify disk/data
        rm disk/ballast; frameloom shard videos disk/data --json""",
    )
    assert "No space left on device" in done.stderr and "Traceback" not in done.stderr
    assert '"videos": 2' in done.stdout


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_training_says_so_and_later_resumes_from_the_last_checkpoint(tmp_path, squares):
    train = f"frameloom train p2p-tiny --data {shlex.quote(squares.url)} --storage disk --checkpoint-every 5"
    done = on_a_small_disk(
        tmp_path,
        f"""{train} --steps 10; fill
        if {train} --steps 20; then exit 9; fi
        rm disk/ballast; {train} --steps 20 --json""",
    )
    assert "No space left on device" in done.stderr and "Traceback" not in done.stderr
    assert '"resumed_from": 10' in done.stdout and "damaged" not in done.stderr
