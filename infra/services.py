"""Real servers on loopback, for the local cluster, the tests and the benchmarks."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import boto3
import botocore.config
import psutil
import requests

from frameloom.storage.files import open_url

ROOT = Path(__file__).resolve().parents[1]
T = TypeVar("T")


def free_ports(count: int) -> list[int]:
    """Ports that are free, and free 10000 higher too, where SeaweedFS puts its gRPC ports."""
    ports: list[int] = []
    while len(ports) < count:
        port = random.SystemRandom().randrange(20000, 22700)
        with contextlib.suppress(OSError), socket.socket() as low, socket.socket() as high:
            low.bind(("127.0.0.1", port))
            high.bind(("127.0.0.1", port + 10000))
            ports += [port] if port not in ports else []
    return ports


def kill_tree(process: subprocess.Popen[Any]) -> None:
    """SIGKILL to a process that we started and to all that it started, as when a machine dies."""
    if process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)


@contextlib.contextmanager
def running(command: Sequence[object], log: Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with open(log, "a") as output:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options)
    try:
        yield process
    finally:
        kill_tree(process)
        process.wait()


def wait_until(attempt: Callable[[], T], seconds: float = 90) -> T:
    """Calls `attempt` until it stops raising."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


def find_weed() -> str | None:
    return shutil.which("weed", path=f"{ROOT / '.tools/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")


@contextlib.contextmanager
def seaweedfs(folder: Path, secret: str = "test-secret-0f3a9c") -> Iterator[dict[str, str]]:
    """An S3 server with one bucket, `bucket`. Yields the AWS variables that reach it."""
    if (weed := find_weed()) is None:
        raise FileNotFoundError("SeaweedFS is missing. `make seaweedfs` fetches it where micromamba is installed.")
    s3, master, volume, filer = free_ports(4)
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}",
        "AWS_ACCESS_KEY_ID": "frameloom",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with tempfile.TemporaryDirectory() as sockets:  # a socket's path must be short
        command = [
            weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", f"-s3.port={s3}",
            "-s3.port.iceberg=0", f"-master.port={master}", f"-volume.port={volume}", f"-filer.port={filer}",
            "-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.preStopSeconds=0", "-master.telemetry=false",
            f"-filer.localSocket={sockets}/f.sock", f"-s3.localSocket={sockets}/s.sock",
        ]  # fmt: skip
        with running(command, folder / "log.txt", env=os.environ | variables):
            client = boto3.client(
                "s3",
                endpoint_url=variables["AWS_ENDPOINT_URL"],
                aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
                aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
                region_name=variables["AWS_DEFAULT_REGION"],
                config=botocore.config.Config(retries={"max_attempts": 0}),
            )
            wait_until(lambda: client.list_buckets()["Buckets"] or client.create_bucket(Bucket="bucket"))
            for _ in range(2):  # a new server takes one write, and holds the next for up to 20 s, or fails it
                wait_until(lambda: client.put_object(Bucket="bucket", Key="ready", Body=b"1"))
            yield variables


@contextlib.contextmanager
def mlflow_server(folder: Path, environment: Mapping[str, str]) -> Iterator[str]:
    """Its artifacts go to the bucket that `environment` reaches. Yields its URL."""
    [port] = free_ports(1)
    command = [
        sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1",
        f"--backend-store-uri=sqlite:///{folder}/mlflow.db", "--artifacts-destination=s3://bucket/mlflow",
    ]  # fmt: skip
    quiet = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with running(command, folder / "log.txt", cwd=folder, env={**environment, **quiet}):
        wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/health", timeout=5).raise_for_status(), 180)
        yield f"http://127.0.0.1:{port}"


def upload(folder: Path, url: str) -> None:
    """One file at a time: SeaweedFS has failed under many uploads at once."""
    fs, root = open_url(url)
    for file in filter(Path.is_file, folder.rglob("*")):
        fs.pipe_file(f"{root}/{file.relative_to(folder)}", file.read_bytes())
