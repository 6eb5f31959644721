"""Starts, on this machine, what production has: a Ray head that runs no work, CPU nodes, trainer nodes, SeaweedFS, and
an MLflow server with its artifacts on S3. All listen on loopback. Ctrl-C ends them; the bucket and the registry stay.

Each node has its own working folder, home and cache, and only the head has the bucket's keys. A trainer node offers a
GPU that it does not have, so that placement works as on a real cluster, and computes on the CPU.
"""

import argparse
import contextlib
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

import requests

from services import ROOT, free_ports, kill_tree, mlflow_server, running, seaweedfs, wait_until

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what binds Ray's ports to 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Ray's command line takes that switch for "no second node". All else in Ray takes it for "stay on loopback".
RAY = """
import types
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
scripts.main()
"""


class LocalCluster(contextlib.ExitStack):
    """`variables` are what a client needs, and `nodes` the running ones by name."""

    def __init__(self, folder: Path, cpu_nodes: int, trainer_nodes: int) -> None:
        super().__init__()
        self.folder, self._counts = folder.absolute(), {"cpu": cpu_nodes, "trainer": trainer_nodes}
        self.nodes: dict[str, subprocess.Popen[bytes]] = {}
        self._port, self._dashboard = free_ports(2)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._start()
            undo.pop_all()
        return self

    def _start(self) -> None:
        self.logs = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")))  # short: sockets
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "AWS_", "MLFLOW_", "FRAMELOOM_"))}
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._common = inherited | LOOPBACK_ONLY | token
        self._common |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        self._common |= {"RAY_worker_niceness": "0", "RAY_JOB_STOP_WAIT_TIME_S": "120"}

        keys = self.enter_context(seaweedfs(self._own("s3"), secrets.token_hex(20)))
        tracking = self.enter_context(mlflow_server(self._own("mlflow"), self._common | keys))
        places = keys | {"MLFLOW_TRACKING_URI": tracking, "FRAMELOOM_STORAGE": "s3://bucket/frameloom"}
        self.variables = places | token | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{self._dashboard}"}

        # Without this file, the head probes the clouds' metadata addresses.
        (self._own("head") / "ray_bootstrap_config.yaml").write_text("{}")
        ports = f"--port={self._port} --dashboard-port={self._dashboard} --ray-client-server-port={free_ports(1)[0]}"
        # It starts in the checkout, so that `ray job submit -- python jobs/train.py` works as written.
        self._node("head", f"--head {ports} --num-cpus=0 --num-gpus=0", places, ROOT)
        wait_until(self.listed, 180)
        for kind, count in self._counts.items():
            for number in range(1, count + 1):
                self.add(f"{kind}-{number}")

    def add(self, name: str) -> None:
        """`cpu-N` or `trainer-N`. Returns once it has joined."""
        gpus = int(name.startswith("trainer"))
        options = f"--address=127.0.0.1:{self._port} --num-cpus=2 --num-gpus={gpus}"
        self._node(name, options, {"FRAMELOOM_PRETEND_GPU": "1"} if gpus else {}, self._own(name))
        wait_until(lambda: self.listed()[name], 180)

    def kill(self, name: str) -> None:
        kill_tree(self.nodes.pop(name))

    def ask(self, path: str) -> Any:
        """Ray's state API."""
        headers = {"Authorization": f"Bearer {self._common['RAY_AUTH_TOKEN']}"}
        answer = requests.get(f"http://127.0.0.1:{self._dashboard}/api/v0/{path}", headers=headers, timeout=30)
        return answer.json()["data"]["result"]["result"]

    def listed(self) -> dict[str, str]:
        """The live nodes' ids, by name."""
        return {node["node_name"]: node["node_id"] for node in self.ask("nodes") if node["state"] == "ALIVE"}

    def _own(self, name: str) -> Path:
        (folder := self.folder / name).mkdir(parents=True, exist_ok=True)
        return folder

    def _node(self, name: str, options: str, more: dict[str, str], cwd: Path) -> None:
        own = self._own(name)
        command = [sys.executable, "-c", RAY, "start", "--block", f"--node-name={name}"]
        command += [*options.split(), f"--object-store-memory={2**29}", "--min-worker-port=0", "--max-worker-port=0"]
        command += [f"--dashboard-agent-listen-port={free_ports(1)[0]}", f"--temp-dir={self.logs / name}"]
        environment = (
            self._common
            | more
            | {"HOME": str(own), "RAY_TMPDIR": str(self.logs / name), "FRAMELOOM_HOME": str(own / "frameloom")}
        )
        self.nodes[name] = self.enter_context(running(command, own / "log.txt", cwd=cwd, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".cluster"))
    parser.add_argument("--cpu-nodes", type=int, default=2)
    parser.add_argument("--trainer-nodes", type=int, default=2)
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), LocalCluster(given.folder, given.cpu_nodes, given.trainer_nodes) as up:
        settings = given.folder / "env.sh"
        settings.touch(0o600)
        settings.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in up.variables.items()))
        print(f"Ready. In another shell: source {settings} && ray job submit -- python jobs/doctor.py", flush=True)
        print(f"MLflow: {up.variables['MLFLOW_TRACKING_URI']}", flush=True)
        print("Nodes:", ", ".join(f"{name} (pid {node.pid})" for name, node in up.nodes.items()), flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    try:
        main()
    except FileNotFoundError as error:
        sys.exit(f"error: {error}")
