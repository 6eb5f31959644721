"""How many workers a run wants, and how many it can get just now."""

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import ray
from ray.util import placement_group, remove_placement_group

from ..errors import RunError, UserError
from ..storage.retry import wait_limit
from .placement import Placement, most_workers
from .runtime import current_cluster

log = logging.getLogger(__name__)
SECONDS_TO_RESERVE, SECONDS_BETWEEN_NOTICES, SECONDS_FOR_A_REPLACEMENT = 4, 30, 20


@dataclass(frozen=True)
class WorkerRange:
    min: int
    max: int
    min_after_loss: int
    """The fewest to go on with, once workers have been lost and not replaced."""

    @classmethod
    def parse(cls, text: str) -> "WorkerRange":
        """`N` or `MIN:MAX`."""
        if not (parts := re.fullmatch(r"\s*(\d{1,6})\s*(?::\s*(\d{1,6})\s*)?", text)):
            raise UserError(f"--workers is a number or MIN:MAX, such as 2 or 2:8; not {text}.")
        least = int(parts[1])
        if parts[2] and int(parts[2]) < least:
            raise UserError(f"--workers {text} has MIN above MAX.")
        return cls(least, int(parts[2]), least) if parts[2] else cls(least, least, 1)

    def gather(self, placement: Placement, stop_wanted: Callable[[], bool], *, after_loss: bool) -> int:
        """Waits, aloud, until the cluster has room for enough workers. Returns how many.

        Room is proved by a reservation, since Ray lists a dead node for a while. A pending one calls an autoscaler.
        """
        began = time.monotonic()
        notice_at, most = began + SECONDS_TO_RESERVE, self.max
        while True:
            waited = time.monotonic() - began
            least = self.min_after_loss if after_loss and waited > SECONDS_FOR_A_REPLACEMENT else self.min
            count = max(least, min(most, room(placement)))
            group = placement_group([placement.resources] * count)
            # With no fewer to try, it stays pending until the next notice.
            while not (placed := group.wait(SECONDS_TO_RESERVE)) and count == self.min_after_loss:
                if stop_wanted() or time.monotonic() >= notice_at:
                    break
            remove_placement_group(group)
            if placed:
                return count
            if stop_wanted():
                raise KeyboardInterrupt
            most = count - 1 if count > least else self.max
            if waited > wait_limit():
                raise RunError(f"No room came within {wait_limit():g} s for {_needs(placement, least)}.")
            if time.monotonic() >= notice_at and count == least:
                notice_at = time.monotonic() + SECONDS_BETWEEN_NOTICES
                log.info("Waiting for room for %s.", _needs(placement, least))


def room(placement: Placement, running: int = 0) -> int:
    """The workers that would fit, counting those that are `running`."""
    free = ray.available_resources()
    spare = free.get("GPU", 0) if placement.gpus else (free.get("CPU", 0) - placement.data_task_cpus) / placement.cpus
    return min(most_workers(current_cluster(), placement.cpus), running + max(0, math.floor(spare)))


def _needs(placement: Placement, count: int) -> str:
    free = ray.available_resources()
    amounts = (f"{each * count:g} {name} ({free.get(name, 0):g} free)" for name, each in placement.resources.items())
    return f"{count} worker{'s' * (count > 1)}: {', '.join(amounts)}"
