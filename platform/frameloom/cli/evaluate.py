"""`frameloom evaluate`"""

from typing import Any

from ..api.evaluate import evaluate
from .common import emit, table
from .keywords import call, parse_keywords


def main(argv: list[str]) -> None:
    keywords, as_json = parse_keywords(evaluate, argv)
    result = call(evaluate, keywords)
    lines = [line for one in result.models for line in ("", *_text(one))][1:]
    emit(vars(result), lines + ["", f"Report: {result.html}"] * bool(result.html), as_json=as_json)


def _text(report: dict[str, Any]) -> list[str]:
    from ..evaluation.left_out import LeftOut
    from ..evaluation.score import ONE_SOURCE

    predictors = {"model": report["metrics"], **report["baselines"]}

    def cell(predictor: str, name: str) -> str:
        if name not in predictors[predictor]:
            return ""
        interval = report["intervals"][predictor].get(name)
        return f"{predictors[predictor][name]:.4g}" + ("" if interval is None else f" ±{interval:.2g}")

    protocols = ", ".join(
        "{name} ({clips} clips × {samples}, sources: {sources})".format(**one) for one in report["protocols"]
    )
    parts = [
        f"{report['version']}: {protocols}" + f", against {report['scored_against']}" * bool(report["scored_against"]),
        "",
        *table(
            ["", *predictors],
            [[name, *(cell(predictor, name) for predictor in predictors)] for name in report["metrics"]],
        ),
    ]
    notes = [f"{name}: {LeftOut(**own)}" for name, own in report["left_out"].items()]
    if lone := [str(one["name"]) for one in report["protocols"] if one["sources"] == 1]:
        notes.append(f"{', '.join(lone)}: {ONE_SOURCE}")
    notes += [f"{name} is unavailable. {reason}" for name, reason in report["unavailable"].items()]
    parts += ["", *notes] * bool(notes)
    curves = [
        [f"{name}, {predictor}", " ".join(f"{value:8.3g}" for value in values[:: -(-len(values) // 12)])]
        for predictor, own in report["curves"].items()
        for name, values in own.items()
        if "/" not in name and any(values)
    ]
    return parts + ["", *table(["through time", ""], curves)] * bool(curves)
