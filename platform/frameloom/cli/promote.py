"""`frameloom promote`"""

import dataclasses

import tyro

from ..config import threads
from ..errors import RunError, UserError
from .common import emit, parse


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Give a version the alias `champion`, unless the present champion is better on the same validation clips."""

    model: tyro.conf.Positional[str]
    """models:/NAME/3 or models:/NAME/latest."""
    data: str
    """The dataset whose val split decides."""
    force: bool = False
    """Move the alias even to a version that is worse, cannot be compared, or trained on those clips. Tags record it."""
    json: bool = False
    """Print the result as JSON."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "promote")
    if not arguments.model.startswith("models:"):
        raise UserError("Only a registered version can be promoted. Write models:/NAME/3 or models:/NAME/latest.")
    from .. import open_dataset

    dataset = open_dataset(arguments.data)
    import torch

    from ..tracking.promotion import promote

    torch.set_num_threads(threads(torch.get_num_threads()))
    verdict = promote(arguments.model, dataset, force=arguments.force)
    text = f"Its {verdict.metric} on {verdict.clips} validation clips is {verdict.score:.5g}"
    if verdict.margin is not None and verdict.champion != verdict.model:
        interval = "" if verdict.interval is None else f" ±{verdict.interval:.2g}"
        text += f", against {verdict.champion_score:.5g} for {verdict.champion}: "
        text += f"{'worse' if verdict.margin < 0 else 'better'} by {abs(verdict.margin):.3g}{interval}"
        if verdict.interval is None:
            text += ", on one source video, which cannot show whether that holds for others"
        elif abs(verdict.margin) <= verdict.interval:
            text += f", which on {verdict.sources} source videos is no clear difference"
    for model, count in {verdict.champion: verdict.champion_overlap, verdict.model: verdict.overlap}.items():
        text += f". {model} trained on {count} of those sources, which flatters it" * bool(count)
    if verdict.promoted or arguments.json:
        outcome = f"{verdict.model} is the champion{', by force' * verdict.forced}. {text}."
        emit(dataclasses.asdict(verdict), outcome, as_json=arguments.json)
    if not verdict.promoted:
        raise RunError(f"{verdict.model} is not promoted. {text}. --force overrides.")
