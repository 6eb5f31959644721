"""`frameloom shard`"""

from .. import open_dataset
from ..api.shard import shard
from .common import emit, listed
from .data import describe
from .keywords import call, parse_keywords


def main(argv: list[str]) -> None:
    keywords, as_json = parse_keywords(shard, argv)
    result = call(shard, keywords)
    lines = [] if as_json else describe(open_dataset(f"{result.dataset}@{result.version}"))
    if before := result.previous:
        change = "Nothing has changed." if before == result.version else f"The version before is @{before}."
        lines.append(f"Inputs read now: {result.decoded}. {change}")
    lines += listed("No longer in the source, so not in this version", result.removed)
    lines += listed("Left out, because the imposed split does not name them", result.left_out)
    lines += listed("Erased from this dataset, so not stored again", result.erased)
    lines += listed("Named by the imposed split, but not in the source", result.unmatched)
    if result.moved:
        lines += listed("Moved to another split", ["{source}: from {from} to {to}".format(**m) for m in result.moved])
        lines.append("A model that trained on one of these versions must not be scored on the other.")
    if result.outdated:
        lines.append(f"Read again, because this release reads footage more exactly: {result.outdated}.")
    if result.ignored:
        lines.append(f"Other files, ignored: {result.ignored}.")
    emit(vars(result), lines, as_json=as_json)
