"""The paper's ablations at the scale of `p2p-small`, through the real commands, as a Markdown table.

They use the `warp` network, which has to learn to arrive. The `flow` network arrives whatever its loss weights.

python benchmarks/p2p_ablations.py DATASET [--steps 600]
"""

import argparse
import json
import subprocess
import sys

NO_CPC, NO_ALIGN, NO_SKIP = "--model.alpha-cpc 0", "--model.alpha-align 0", "--model.p-skip 0"
VARIANTS = {
    "SVG": f"--model.no-descriptor {NO_CPC} {NO_ALIGN} {NO_SKIP}",
    "Descriptor": f"{NO_CPC} {NO_ALIGN} {NO_SKIP}",
    "+C": f"{NO_ALIGN} {NO_SKIP}",
    "+C+A": NO_SKIP,
    "Full": "",
}
COLUMNS = {"psnr": ".2f", "end_psnr": ".1f", "s_cpc": ".4f", "s_best": ".4f", "s_div": ".1e", "r_best": ".4f"}


def frameloom(*words: object) -> dict:
    command = [sys.executable, "-m", "frameloom", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def row(label: str, metrics: dict[str, float]) -> None:
    cells = [format(metrics[name], style) if name in metrics else "" for name, style in COLUMNS.items()]
    print("|", " | ".join([label, *cells]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--steps", type=int, default=600)
    arguments = parser.parse_args()
    print("| Variant |", " | ".join(COLUMNS), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for number, (label, flags) in enumerate(VARIANTS.items()):
        common = ["--data", arguments.dataset, "--steps", arguments.steps, "--model.test-lengths", 8]
        common += ["--model.network", "warp"]
        trained = frameloom("train", "p2p-small", "--name", f"ablation-{number}", *common, *flags.split())
        scored = frameloom("evaluate", trained["model"], "--data", arguments.dataset)
        row(label, scored["metrics"])
    for label, metrics in scored["baselines"].items():
        row(label, metrics)
