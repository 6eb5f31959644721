"""`frameloom batch`"""

from typing import Annotated, Any

from tyro.conf import Positional, arg

from ..api.batch import batch, task_of, usage_of
from ..errors import RunError
from ..models.catalog import tasks
from .apply import input_field, option_fields
from .common import emit, listed, parse, record
from .keywords import call, flags_of, helps_of, summary_of


def main(argv: list[str]) -> None:
    command, *rest = argv or ["--help"]
    if command in ("-h", "--help"):
        lines = [f"  frameloom batch {name} {usage_of(kind)} -o DEST" for name, kind in tasks().items()]
        print("usage: frameloom batch COMMAND [MODEL] SOURCE -o DEST [--help] ...", end="\n\n")
        print(summary_of(batch), "", *lines, sep="\n")
        return
    kind, helps = task_of(command), helps_of(batch)
    fields: list[tuple[Any, ...]] = [
        ("inputs", Annotated[tuple[str, ...], Positional, arg(metavar=usage_of(kind), help=helps["inputs"])]),
        ("output", Annotated[str, arg(aliases=["-o"], metavar="DEST", help=helps["output"])]),
        *(input_field(one) for one in kind.inputs if one.flag),
        *option_fields(kind),
        *(field for field in flags_of(batch) if field[0] in ("workers", "json")),
    ]
    keywords = vars(parse(record(f"{kind.summary()} {summary_of(batch)}", fields), rest, f"batch {command}"))
    as_json = keywords.pop("json")
    result = call(batch, keywords | {"inputs": (command, *keywords["inputs"])})
    lines = [f"Wrote {result.done:,} to {result.output}, with {result.model}. Done before: {result.skipped:,}."]
    lines += listed("Failed", ["{source}: {reason}".format(**failure) for failure in result.failed])
    emit(vars(result), lines, as_json=as_json)
    if result.failed:
        raise RunError(f"Videos that failed: {len(result.failed):,}. The same command tries only those again.")
