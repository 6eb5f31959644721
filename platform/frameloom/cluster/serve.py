"""The HTTP interface on Ray Serve, on this machine."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import threads
from ..errors import UserError
from .runtime import connect

if TYPE_CHECKING:
    from ..inference.server import Limits

AT_THE_DOOR = 64
"""Beyond its queue, a replica takes this many requests, only to refuse them at once or to tell its health."""


@contextlib.contextmanager
def serving(name: str, folder: Path, limits: "Limits", host: str, port: int, replicas: int) -> Iterator[None]:
    """It answers for the length of the block."""
    _require_free(host, port)
    os.environ.setdefault("RAY_SERVE_ENABLE_HA_PROXY", "0")
    from ray import serve

    with connect(private=True) as cluster:
        if replicas > (room := int(cluster.cpus)):
            raise UserError(f"{replicas} replicas do not fit: this machine has {room} CPUs.")
        each = threads(room // replicas)

        def app() -> Any:
            from ..inference.server import make_app
            from ..models.tensors import tune_host
            from ..tracking.loading import load_folder

            tune_host()
            _keep_replica_on_loopback()
            return make_app(name, load_folder(folder), limits, each)

        quiet = {"log_level": "ERROR", "enable_access_log": False}
        logging.getLogger("ray.serve").disabled = True
        gpus = min(1, cluster.gpus * 100 // replicas / 100)
        deployment = serve.deployment(
            serve.ingress(app)(type("Model", (), {})),
            num_replicas=replicas,
            ray_actor_options={"num_cpus": 1, "num_gpus": gpus},
            max_ongoing_requests=limits.queue + AT_THE_DOOR,
            max_queued_requests=AT_THE_DOOR,
            logging_config=quiet,
        )
        serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
        try:
            serve.run(deployment.bind(), name="frameloom")
            yield
        finally:
            serve.shutdown()


def _keep_replica_on_loopback() -> None:
    """Every replica opens a port for other deployments on all interfaces, and no setting moves it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")


def _require_free(host: str, port: int) -> None:
    """Ray Serve would try a port that is taken for a long time."""
    try:
        socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0]).close()
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port} ({error}). Try another --port or --host.") from None
