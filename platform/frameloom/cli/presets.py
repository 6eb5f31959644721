"""`frameloom presets` and `bench`: what each preset needs, in general and on this machine."""

import dataclasses
import math
from datetime import timedelta
from typing import Any

from .. import open_dataset
from ..api.call import prepare_torch
from ..api.settings import configure
from ..errors import UserError
from ..models import catalog
from ..models.spec import TrainConfig
from .common import Json, emit, parse, table
from .settings import parse_run

HEADROOM = 2
"""Ray's transport, a cold cache and uneven tasks are not in the measured supply."""


@dataclasses.dataclass(frozen=True)
class PresetsArguments:
    """List the presets, with the data they need and their cost."""

    json: Json = False


def presets(argv: list[str]) -> None:
    arguments = parse(PresetsArguments, argv, "presets")
    rows = [
        {
            "name": name,
            "data": _needs(preset.config),
            "steps": preset.config.steps,
            "cost": preset.cost,
            "summary": preset.summary,
        }
        for name, preset in catalog.presets().items()
    ]
    emit({"presets": rows}, table(list(rows[0]), [list(row.values()) for row in rows]), as_json=arguments.json)


def _needs(config: TrainConfig) -> str:
    specs = [stage.clips for stage in config.stages()]
    frames = max((spec.length - 1) * min(spec.strides) + 1 for spec in specs)
    sizes = [spec.size for spec in specs if spec.size]
    return f"{frames} frames of " + ("{}×{}".format(*max(sizes)) if sizes else "skeletons")


def bench(argv: list[str]) -> None:
    keywords, as_json = parse_run(_bench, argv)
    result = _bench(**keywords)
    rows = [
        [stage, *(f"{value:.5g}" if value > 999 else f"{value:.3g}" for value in rates)]
        for stage, *rates in (one.values() for one in result["stages"])
    ]
    header = [
        "stage",
        "clips/s from a core",
        "clips/s into a trainer",
        "cores per trainer",
        "MB/s per trainer",
        "hours",
    ]
    length = timedelta(seconds=round(3600 * result["hours"]))
    advice = [
        "A trainer on {trainer} needs {cores_per_trainer:.2g} cores for data. Plan for {advised_cores}.",
        "It held at most {peak_memory_gb:.1f} GB. Its {steps:,} steps would take {length}, without validation.",
    ]
    emit(
        result, [*table(header, rows), "", *(line.format(**result, length=length) for line in advice)], as_json=as_json
    )


def _bench(
    preset: str = "",
    *,
    data: str,
    config: str | None = None,
    compile: bool = False,
    micro_batch: int | None = None,
    seconds: float = 5,
    **fields: Any,
) -> dict[str, Any]:
    """Measure a run's peak memory, its length, and the cores that keep it fed. Run it on a trainer's machine.

    Args:
        seconds: To spend on each rate of each stage.
    """
    settings = configure(preset, config, fields).config
    if not 0 < seconds <= 3600:
        raise UserError("--seconds must be above 0 and at most 3600.")
    dataset = open_dataset(data)
    for stage in settings.stages():
        dataset.clips(stage.clips)
    import torch

    from ..evaluation.throughput import measure
    from ..models.tensors import best_device, peak_gigabytes

    prepare_torch(settings.max_threads)
    device = best_device()
    trainer = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    stages = list(measure(settings, dataset, device, seconds, compile, micro_batch))
    needed = max(stage.cores_per_trainer for stage in stages)
    peaks = peak_gigabytes(device)
    return {
        "preset": preset,
        "dataset": dataset.pinned,
        "trainer": trainer,
        "stages": [dataclasses.asdict(stage) for stage in stages],
        "cores_per_trainer": needed,
        "advised_cores": math.ceil(HEADROOM * needed),
        "peak_memory_gb": peaks.get("gpu", peaks["host"]),
        "steps": settings.steps,
        "hours": sum(stage.hours for stage in stages),
    }
