"""A model's card: what it is, where it came from, how it scored and how to call it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..evaluation.lineage import Seen, write_lineage
from ..models.calls import signature_inputs, signature_params
from ..models.folder import WEIGHTS
from ..models.task import options_of
from ..storage.files import sha256_of
from ..training.timeline import VALIDATION

if TYPE_CHECKING:
    from ..models.contract import VideoModel

CARD = "README.md"
FACTS = {
    "preset": "Preset",
    "imported_from": "Imported from",
    "terms": "Terms",
    "step": "Steps",
    "dataset": "Dataset",
    "sources": "Source videos trained on",
    "footage_left_out": "Too short or small to use",
    "base": "Started from",
    "code_version": "Code",
    "run_id": "MLflow run",
    "weights_sha256": "SHA-256 of the weights",
}


def write_model(
    folder: Path,
    name: str,
    model: "VideoModel",
    step: int,
    tags: Mapping[str, Any],
    validation: Mapping[str, float],
    seen: Sequence[Seen],
    left_out: Mapping[str, Any] | None,
    run_id: str | None,
) -> dict[str, Any]:
    """Its weights, configuration, lineage and card. Gives the facts that a registered version has as tags."""
    from ..models.weights import save_model

    save_model(model, folder)
    facts = {"family": model.config.family, "step": step, "weights_sha256": sha256_of(folder / WEIGHTS), **tags}
    sources = tags.get("sources", len({stretch.digest for stretch in seen}))
    lineage = facts | {"run_id": run_id, "sources": sources, "validation": dict(validation), "left_out": left_out or {}}
    write_lineage(folder, lineage, seen)
    (folder / CARD).write_text(model_card(name, model, lineage), encoding="utf-8")
    return facts | ({VALIDATION + model.config.objective().metric: validation["model"]} if validation else {})


def model_card(name: str, model: "VideoModel", lineage: Mapping[str, Any]) -> str:
    config, task = model.config, model.config.task
    count = sum(parameter.numel() for parameter in model.parameters())
    facts = [f"| {title} | {_code(lineage[key])} |" for key, title in FACTS.items() if lineage.get(key)]
    examples, size = signature_inputs(config), task.network_size(config)
    about = {name: option.help for option in options_of(task) for name in option.names}
    about |= {one.key: one.help for one in task.inputs if one.flag}
    arrays = [
        f"| `{one.key}` | {array.dtype}, such as {array.shape} | {one.help} |"
        for one in task.inputs
        if (array := examples.get(one.key)) is not None
    ]
    params = [f"| `{key}` | `{default!r}` | {about[key]} |" for key, (_, default) in signature_params(task).items()]
    resizing = f" Its network works at {size.width}×{size.height}." if size else ""
    return "\n".join(
        [
            f"# {name}",
            f"\nA Frameloom `{config.family}` model of {count:,} parameters.\n",
            "| | |\n|---|---|",
            *facts,
            *(_origin(lineage) if "imported_from" in lineage else _validation(config.objective().metric, lineage)),
            "\n## Use\n",
            f"{task.summary()}{resizing}\n",
            f"`frameloom {task.command} MODEL ...`, `frameloom.load_model(MODEL)`, or for a registered version "
            "`mlflow.pyfunc.load_model(MODEL).predict(inputs, params)`.\n",
            "| Input | Array | |\n|---|---|---|",
            *arrays,
            *(["\n| Parameter | Default | |\n|---|---|---|", *params] if params else []),
            "",
        ]
    )


def _validation(metric: str, lineage: Mapping[str, Any]) -> list[str]:
    scores = [f"| {who} | {score:.4g} |" for who, score in lineage.get("validation", {}).items()]
    return [
        "\n## Validation\n",
        *([f"| | {metric} |\n|---|---|", *scores] if scores else ["It was not validated at this step."]),
        "\nIt has been measured only on footage like its own. `frameloom evaluate` scores it on yours.",
    ]


def _origin(lineage: Mapping[str, Any]) -> list[str]:
    return [
        "\n## Origin\n",
        "These weights were imported, and have not been scored. Their files have the layout of the paper's authors, "
        "and do not say who trained them or on what. So `frameloom evaluate` cannot tell whether your held-out "
        "footage is new to them, and the settings for training are the preset's, not a record.",
        *([f"\n{lineage['notes']}"] if lineage.get("notes") else []),
    ]


def _code(value: object) -> str:
    """A path stays text in Markdown."""
    return "`" + " ".join(str(value).replace("`", "'").replace("|", "\\|").splitlines()) + "`"
