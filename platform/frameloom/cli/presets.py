"""`frameloom presets`"""

from dataclasses import dataclass

from ..models import catalog
from ..models.spec import TrainConfig
from .common import emit, parse, table


@dataclass(frozen=True)
class Arguments:
    """List the presets, with the data they need and their cost."""

    json: bool = False
    """Print the list as JSON."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "presets")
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
