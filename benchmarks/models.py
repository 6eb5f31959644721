"""Times each paper's network beside its authors' code, on the CPU or a GPU. Needs neither Ray, MLflow nor PyAV.

    python benchmarks/models.py [--only p2p bmbc] [--device cuda] [--compile] [--json FILE]

The authors' code was timed once, on two CPU cores, in a unit u that any machine can time: one fp32 channels-last 3×3
convolution of 32×256×16×16 values to 256 channels. The unit's rate is also the ceiling that GFLOP/s is set against.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "platform"))

import torch
from model_rows import ROWS

from frameloom.models.tensors import autocast, best_device, place, tune_host

UNIT_GFLOP, SECONDS_EACH = 9.66, 4


def best_time(work, device, least_runs, seconds=0):
    times, until = [], time.perf_counter() + seconds
    while len(times) < least_runs or time.perf_counter() < until:
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times)


@torch.inference_mode()
def unit_seconds(device):
    convolution = place(torch.nn.Conv2d(256, 256, 3, padding=1), device)
    maps = torch.rand(32, 256, 16, 16, device=device).contiguous(memory_format=torch.channels_last)
    return best_time(lambda: convolution(maps), device, 12)


def measure(name, device, precision, compiled):
    tune_host()
    work = ROWS[name].prepare(device, precision, compiled)
    work()
    seconds = best_time(work, device, 1, SECONDS_EACH)
    rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if device.type == "cuda" else rss
    return {"seconds": seconds, "peak_gb": peak / 1e9, "unit_seconds": unit_seconds(device)}


def gigaflops(name):
    from torch.utils.flop_counter import FlopCounterMode

    work = ROWS[name].prepare(torch.device("meta"), "fp32", False)
    counter = FlopCounterMode(display=False)
    counter.mod_tracker = mock.MagicMock(parents={"Global"})  # the real one cannot follow a gradient penalty
    with counter:
        work()
    return counter.get_total_flops() / 1e9


def report(name, precision, figures):
    row, units = ROWS[name], figures["seconds"] / figures["unit_seconds"]
    rate = figures["gflop"] / figures["seconds"]
    figures |= {"row": name, "precision": precision, "units": units, "speedup": row.authors_units / units}
    figures |= {"goal": row.goal, "gflop_per_second": rate, "of_ceiling": rate * figures["unit_seconds"] / UNIT_GFLOP}
    figures |= {"authors_gb": row.authors_gb}
    print(
        f"{name:<24}{precision:<9}{figures['seconds']:>8.3f}{units:>8.1f}{figures['speedup']:>8.1f}×{row.goal:>5.1f}×"
        f"{rate:>9.0f}{figures['of_ceiling']:>9.0%}{figures['peak_gb']:>9.2f}{row.authors_gb or '':>9}",
        flush=True,
    )
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help=f"beginnings of: {', '.join(ROWS)}")
    parser.add_argument("--device", type=torch.device, default=best_device())
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--bf16", action="store_true", help="also time --precision bf16")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        return print(json.dumps(measure(given.child[0], given.device, given.child[1], given.compile)))

    print(f"{given.device}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    print(f"{'':<33} seconds       u  speedup  goal  GFLOP/s  ceiling  peak GB  authors")
    results = []
    for name in (name for name in ROWS if name.startswith(tuple(given.only))):
        measured, gflop = {}, gigaflops(name)
        for label, precision in {"fp32": "fp32", "default": "auto", **({"bf16": "bf16"} if given.bf16 else {})}.items():
            with autocast(precision, given.device):
                is_reduced = torch.is_autocast_enabled(given.device.type)
            if is_reduced not in measured:  # a fresh process, so that the peak is this row's
                command = [sys.executable, *sys.argv, "--child", name, precision]
                measured[is_reduced] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            results.append(report(name, label, measured[is_reduced] | {"gflop": gflop}))
    if given.json:
        given.json.write_text(json.dumps({"device": str(given.device), "rows": results}, indent=1))
    return None


if __name__ == "__main__":
    main()
