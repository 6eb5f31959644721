"""The application of `frameloom serve`, on Ray Serve: `serve run frameloom.cluster.serve:build model=MODEL`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ray import serve

from ..config import threads
from ..errors import UserError, suggest
from ..fields import describe
from ..inference.allowance import LimitFlags, Limits, token_digest
from ..runs.loading import load_folder, locate

AT_THE_DOOR = 32
"""Beyond its queue, a replica takes this many requests, only to refuse them at once or to serve the page."""
SECONDS_TO_FINISH = 3600
"""A replica that is no longer needed may finish its requests. Ray's own 20 s would cut a long video off."""


@dataclass(frozen=True, kw_only=True)
class Arguments(LimitFlags):
    model: str
    cpus: int = 1
    """For each replica, which computes on as many threads."""
    gpus: float = 0
    min_replicas: int = 1
    max_replicas: int = 8


def build(given: Mapping[str, Any]) -> serve.Application:
    """The version is fixed here, so that a replica that starts after a promotion serves the same one as the others."""
    known = [field.name for field in fields(Arguments)]
    for name in given.keys() - known:
        raise UserError(f"There is no argument {name}. {suggest(name, known)}")
    try:
        arguments = TypeAdapter(Arguments).validate_python(given)
    except ValidationError as error:
        raise UserError(describe(error)) from None
    limits, token = arguments.limits(), token_digest(required=True)
    deployment = serve.deployment(
        serve.ingress()(Model),
        name="Model",
        ray_actor_options={"num_cpus": arguments.cpus, "num_gpus": arguments.gpus},
        max_ongoing_requests=1 + limits.queue + AT_THE_DOOR,
        max_queued_requests=AT_THE_DOOR,
        autoscaling_config={
            "min_replicas": arguments.min_replicas,
            "max_replicas": arguments.max_replicas,
            "target_ongoing_requests": 1,
        },
        graceful_shutdown_timeout_s=SECONDS_TO_FINISH,
        logging_config={"enable_access_log": False},  # the application writes its own
    )
    return deployment.bind(locate(arguments.model).uri, limits, arguments.cpus, token)


class Model:
    def __init__(self, uri: str, limits: Limits, cpus: int, token: bytes) -> None:
        from ..inference.server import make_app
        from ..models.tensors import tune_host

        tune_host()
        log = logging.getLogger("frameloom")
        log.handlers, log.propagate = logging.getLogger("ray.serve").handlers, False
        log.setLevel(logging.INFO)
        located, replica = locate(uri), serve.get_replica_context().replica_id.unique_id
        self._app = make_app(located.name, [load_folder(located.folder)], limits, threads(cpus), token, replica)

    def __serve_build_asgi_app__(self) -> Any:
        return self._app
