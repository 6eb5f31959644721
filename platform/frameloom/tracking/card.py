"""A model's card: what it is, where it came from, how it scored and how to call it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..models.calls import signature_inputs, signature_params
from ..models.task import options_of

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
        *([f"| | {metric} |\n|---|---|", *scores] if scores else ["The dataset had no usable `val` clips."]),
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
