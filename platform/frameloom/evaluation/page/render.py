"""Evaluations as a page."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from ..evaluate import Evaluation
from ..lineage import overlap_warning
from ..trial import ONE_SOURCE
from .clips import FULL_ERROR, shown_clips
from .comparison import compare
from .curves import colour_of, curves


def render(evaluations: Sequence[Evaluation]) -> str:
    template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return template.render(
        evaluations=evaluations,
        comparisons=compare(evaluations),
        warnings=[overlap_warning(e.uri, e.overlap, e.trials[0].held_out.split) for e in evaluations if e.overlap],
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by Frameloom",
        full_error=FULL_ERROR,
        shown_clips=shown_clips,
        curves=curves,
        colour_of=colour_of,
        one_source=ONE_SOURCE,
    )
