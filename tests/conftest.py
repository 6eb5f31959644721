import os
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Test tensors are tiny, and threads that spin for each other on a busy machine make them many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # as frameloom.cluster does, but some tests import Ray first

pytest_plugins = ["support.cli", "support.labelled"]
SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test reads the developer's runs, or reaches their cluster, tracking server or bucket."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "MLFLOW_TRACKING", "MLFLOW_REGISTRY", "RAY_ADDRESS", "FRAMELOOM_")):
            del os.environ[name]
    os.environ.update(FRAMELOOM_HOME=str(tmp_path_factory.mktemp("home")), AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(FRAMELOOM_THREADS="1", FRAMELOOM_VGG="")  # LPIPS is slow, and has tests of its own


@pytest.fixture(autouse=True)
def ordinary_floats():
    """Commands that run in this process switch denormal numbers off, and hypothesis needs them."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def shared():
    """The folder of real footage that may lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("no real footage beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def s3_server(private_home, tmp_path_factory):
    from services import find_weed, seaweedfs

    if not find_weed():
        pytest.skip("SeaweedFS is missing: `make test` fetches it where micromamba is installed")
    with seaweedfs(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A fresh prefix in a real S3 server's bucket, with the AWS variables set."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{uuid.uuid4().hex[:8]}"
