"""`frameloom import`"""

from ..api.importing import import_model
from ..models import catalog
from .common import emit
from .settings import parse_run


def main(argv: list[str]) -> None:
    keywords, as_json = parse_run(import_model, argv)
    preset, files = keywords.pop("preset"), keywords.pop("files")
    result = import_model(preset, *files, **keywords)
    text = f"Registered {result.model}. Use it with `frameloom {catalog.preset(preset).task.command}`, or --init-from."
    emit(vars(result), text, as_json=as_json)
