"""Checks that every node can do its part, and says how to mend what it cannot."""

import contextlib
import functools
import platform
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..config import home
from ..datasets.dataset import open_dataset
from ..errors import UserError
from ..runs.request import require_shared
from ..storage.files import absolute_url, as_user_error, open_url, write_whole
from ..storage.retry import retrying
from ..tracking import connection
from .placement import training_device
from .runtime import Cluster, connect

PACKAGES = ("ray", "torch", "numpy", "pydantic", "pyarrow", "av", "s3fs")
NODE_SECONDS, LEAST_FREE_GB = 120, 2


@dataclass(frozen=True)
class Finding:
    node: str
    check: str
    ok: bool
    detail: str
    """For a failure: what is wrong, and how to mend it."""


def examine(storage: str, data: str | None) -> list[Finding]:
    storage, data = absolute_url(storage), data and absolute_url(data)
    with retrying(0), connect() as cluster, _probe(storage) as (probe, written):
        findings = [_finding("cluster", "shared places", functools.partial(_shared, cluster, storage, data)), written]
        findings.append(_finding("driver", "MLflow", _mlflow))
        asked, versions = {}, _versions()
        for node in sorted((node for node in ray.nodes() if node["Alive"]), key=_name_of):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            # Told nothing, Ray hides the GPUs from a task that reserves none.
            options = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}} if _gpus(node) else None
            task = ray.remote(_on_node).options(num_cpus=0, scheduling_strategy=there, runtime_env=options)
            asked[_name_of(node)] = task.remote(_name_of(node), _gpus(node), versions, probe, data)
        for name, answer in asked.items():
            try:
                findings += ray.get(answer, timeout=NODE_SECONDS)
            except ray.exceptions.RayError as error:
                cause = (str(getattr(error, "cause", error)).strip().splitlines() or ["no answer"])[-1]
                findings.append(Finding(name, "task", False, f"{cause} Give it the image or packages of the head."))
    return findings


def _gpus(node: dict) -> int:
    return int(node["Resources"].get("GPU", 0))


def _name_of(node: dict) -> str:
    resources = node["Resources"]
    role = "head" if "node:__internal_head__" in resources else "trainer" if _gpus(node) else "cpu"
    return f"{role} {node['NodeManagerAddress']} {node['NodeID'][:6]}"


def _finding(node: str, check: str, test: Callable[[], str]) -> Finding:
    try:
        return Finding(node, check, True, test())
    except UserError as error:
        return Finding(node, check, False, str(error))


def _shared(cluster: Cluster, storage: str, data: str | None) -> str:
    if not cluster.cpus:
        raise UserError("No node offers a CPU. Add a worker node.")
    require_shared(open_dataset(data) if data and cluster.multi_node else None, storage, multi_node=cluster.multi_node)
    return f"nodes: {len(cluster.nodes)}, CPUs: {cluster.cpus:g}, GPUs: {cluster.gpus}"


def _mlflow() -> str:
    """Only the driver uses MLflow, and only it has the credentials."""
    if connection.is_embedded():
        return "embedded"
    connection.connect()
    return f"{connection.shown_uri()} answers"


@contextlib.contextmanager
def _probe(storage: str) -> Iterator[tuple[str, Finding]]:
    """A folder in storage with a file from the driver, which every node must see."""
    fs, path = open_url(probe := f"{storage}/.doctor-{uuid.uuid4().hex}")

    def write() -> str:
        with _right_to("write", storage):
            write_whole(fs, f"{path}/driver", b"1")
        return _storage(probe)

    try:
        yield probe, _finding("driver", "storage", write)
    finally:
        with contextlib.suppress(Exception):
            fs.rm(path, recursive=True)


def _storage(probe: str) -> str:
    """Tries everything that a run does to its storage."""
    (fs, path), root = open_url(probe), probe.rpartition("/")[0]
    own = f"{path}/{uuid.uuid4().hex}"
    with _right_to("write", root):
        write_whole(fs, own, b"1")
    with _right_to("read", root):
        fs.cat_file(own)
    with _right_to("list", root):
        names = fs.ls(path, detail=False)
    with _right_to("copy", root):
        fs.cp_file(own, f"{own}-copy")
    with _right_to("delete", root):
        fs.rm_file(own)  # `rm` passes over the files that S3 refuses to delete
    if not any(name.endswith("/driver") for name in names):
        raise UserError(f"{root} is not the place that the driver wrote to. Use a bucket, and one endpoint.")
    return f"wrote, read, listed, copied and deleted in {root}"


@contextlib.contextmanager
def _right_to(verb: str, root: str) -> Iterator[None]:
    try:
        with as_user_error(root):
            yield
    except UserError as error:
        raise UserError(f"Cannot {verb}. {error}") from None


def _versions() -> dict[str, str]:
    found = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            found[name] = version(name).partition("+")[0]
    return found


def _on_node(name: str, gpus: int, wanted: dict[str, str], probe: str, data: str | None) -> list[Finding]:
    def versions() -> str:
        own = _versions()
        if wrong := [
            f"{key} is {own.get(key, 'missing')}, not {value}" for key, value in wanted.items() if own.get(key) != value
        ]:
            raise UserError(f"{'; '.join(wrong)}. Use one image, or infra/constraints.txt, on every node.")
        return ", ".join(f"{key} {own[key]}" for key in ("python", "ray", "torch"))

    def devices() -> str:
        device, cuda = training_device(wants_gpu=bool(gpus)), import_module("torch").cuda
        if device.type == "cuda" and cuda.device_count() < gpus:
            raise UserError(f"Ray offers {gpus} GPUs, and PyTorch sees {cuda.device_count()}. Mend --num-gpus.")
        return (
            f"{gpus} × {cuda.get_device_name()}" if device.type == "cuda" else f"{gpus} pretended" if gpus else "none"
        )

    def cache() -> str:
        with as_user_error(home()):
            home().mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=home()).close()
        if (free := shutil.disk_usage(home()).free / 1e9) < LEAST_FREE_GB:
            raise UserError(f"{home()} has {free:.1f} GB free. Set FRAMELOOM_HOME on this node to a larger disk.")
        return f"{free:.0f} GB free in {home()}"

    def dataset() -> str:
        opened = open_dataset(str(data))
        opened.store.fetch(opened.manifest.shards[0], [0])
        return f"read {opened.pinned}"

    tests = {"versions": versions, "GPUs": devices, "cache": cache, "storage": lambda: _storage(probe)}
    return [_finding(name, check, test) for check, test in (tests | ({"dataset": dataset} if data else {})).items()]
