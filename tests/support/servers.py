"""Real servers on loopback, for tests and benchmarks."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import boto3
import botocore.config
import pytest

ROOT = Path(__file__).resolve().parents[2]


def free_ports(count):
    """Ports that are free, and free 10000 higher too, where SeaweedFS puts its gRPC ports."""
    ports = []
    while len(ports) < count:
        port = random.SystemRandom().randrange(20000, 22700)
        with contextlib.suppress(OSError), socket.socket() as low, socket.socket() as high:
            low.bind(("127.0.0.1", port))
            high.bind(("127.0.0.1", port + 10000))
            ports += [port] if port not in ports else []
    return ports


@contextlib.contextmanager
def running(command, log, **options):
    """Runs a server in its own process group, and ends that group afterwards."""
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(attempt, seconds=90):
    """Calls `attempt` until it stops raising."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


@contextlib.contextmanager
def seaweedfs(folder):
    """An S3 server with one bucket, `bucket`. Yields the AWS variables that reach it."""
    weed = shutil.which("weed", path=f"{ROOT / '.tools/seaweedfs/bin'}{os.pathsep}{os.environ['PATH']}")
    if weed is None:
        pytest.skip("SeaweedFS is missing: `make test` fetches it where micromamba is installed")
    s3, master, volume, filer = free_ports(4)
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-0f3a9c",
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
            wait_until(lambda: client.create_bucket(Bucket="bucket"))
            wait_until(lambda: client.put_object(Bucket="bucket", Key="ready", Body=b"1"))
            yield variables
