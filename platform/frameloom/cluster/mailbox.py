"""Carries events from the leading worker to the driver, and the wish to stop the other way.

`ray.train.report` would hold every worker up until the controller's next poll.
"""

from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..training.timeline import Event

Message = Event | PlacementGroup


class EventQueue:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._stop_wanted = False

    @classmethod
    def start(cls) -> Any:
        """On the caller's node, so that it outlives any other."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return ray.remote(cls).options(num_cpus=0, scheduling_strategy=here).remote()

    def put(self, message: Message) -> bool:
        self._messages.append(message)
        return self._stop_wanted

    def drain(self, stop_wanted: bool) -> list[Message]:
        self._stop_wanted = stop_wanted
        messages, self._messages = self._messages, []
        return messages
