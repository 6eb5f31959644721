"""All that there is to learn from one GPU in under ten minutes. Needs no Ray, MLflow, PyAV, data or download.

    python benchmarks/gpu.py [--seconds 540] [--only PRESET...] [--json FILE]

It runs the GPU tests, times a step of every -base and paper preset, trains one on moving shapes, and then times
compiled steps while time is left. Each piece of work is a process with a deadline, so a failure costs only its rows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "platform"))

from frameloom.models.catalog import presets  # noqa: E402

ENDS = {"tests": 0.15, "plain": 0.52, "training": 0.62, "compiled": 1.0}
"""When each part must end, as a share of all the time. What one leaves goes to the next."""
FIGURES = "{step_ms:9.1f} {clips_per_second:9.0f} {hours:8.1f} {peak_gb:8.1f} {warm_up_seconds:9.0f} {loss:10.4g}"
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "platform"), os.environ.get("PYTHONPATH", "")])}


def run(arguments, until):
    """The lines that a Python program printed, and why it failed if it did."""
    if (left := until - time.time()) < 1:
        return [], "no time was left"
    with tempfile.TemporaryFile("w+") as output:  # not a pipe, which a killed program's children would hold open
        options = {"cwd": ROOT, "env": ENVIRONMENT, "stdout": output, "stderr": output, "timeout": left}
        try:
            status = subprocess.run([sys.executable, *map(str, arguments)], **options).returncode
        except subprocess.TimeoutExpired:
            status = None
        output.seek(0)
        lines = output.read().splitlines()
    return lines, "its time ran out" if status is None else f"exit status {status}: {lines[-1:]}" if status else None


def work(arguments, until):
    lines, error = run([ROOT / "benchmarks/gpu_work.py", *arguments], until)
    return [json.loads(line.removeprefix("RESULT ")) for line in lines if line.startswith("RESULT ")], error


class Memory:
    """Admits compilations side by side while the device has room. One that needs all of it goes alone."""

    def __init__(self, gigabytes):
        self.total, self.used, self.changed = gigabytes, 0, threading.Condition()

    def call(self, gigabytes, function):
        with self.changed:
            self.changed.wait_for(lambda: not self.used or self.used + gigabytes <= self.total)
            self.used += gigabytes
        try:
            return function()
        finally:
            with self.changed:
                self.used -= gigabytes
                self.changed.notify_all()


def timed(name, modes, more, until):
    found, error = work(["time", name, "--modes", *modes, *more], until)
    rows = found + [{"preset": name, "mode": mode, "error": error} for mode in modes[len(found) :]]
    for row in rows:
        print(f"{name:<28}{row['mode']:<9}{row.get('error') or FIGURES.format(**row)}\n", end="", flush=True)
    return rows


def main():
    usual = [name for name in presets() if not name.endswith(("-tiny", "-small"))]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=540, help="for everything")
    parser.add_argument("--only", nargs="+", default=usual, choices=presets(), metavar="PRESET")
    parser.add_argument("--train", default="monkeynet-shapes", choices=presets("monkeynet"), metavar="PRESET")
    parser.add_argument("--train-steps", type=int, default=10**6, help="at most")
    parser.add_argument("--backend", default="inductor", help="torch.compile's")
    parser.add_argument("--json", type=Path)
    given, began = parser.parse_args(), time.time()
    ends = {part: began + share * given.seconds for part, share in ENDS.items()}
    names = sorted(given.only, key=lambda name: not name.endswith("-base"))

    found, error = work(["describe"], ends["tests"])
    if error:
        sys.exit(f"PyTorch did not start: {error}")
    (machine,) = found
    report = {"machine": machine, "rows": []}
    print(machine, flush=True)

    def record(**results):
        report.update(results, seconds=time.time() - began)
        if given.json:
            given.json.write_text(json.dumps(report, indent=1))

    tests = "-m pytest --noconftest -p no:cacheprovider -q --tb=short tests/training/test_gpu.py"
    lines, error = run(tests.split(), ends["tests"])
    record(tests={"output": lines, "error": error})
    print(*lines[-(40 if error else 1) :], f"GPU tests: {error or 'none failed'}", sep="\n")

    print(f"{'':<37}{'ms a step':>9} {'clips/s':>9} {'hours':>8} {'peak GB':>8} {'warm-up s':>9} {'loss':>10}")
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(max(1, min(8, os.cpu_count() // 2))) as pool:
        modes, more = ["eager", "bf16", *["graphs"] * machine["is_gpu"]], ["--lock", lock.name]
        plain = [row for rows in pool.map(lambda name: timed(name, modes, more, ends["plain"]), names) for row in rows]
        record(rows=plain)

        usable = {row["mode"] for row in plain if "error" not in row}
        training = ["train", given.train, "--steps", given.train_steps, "--until", ends["training"]]
        found, error = work([*training, "--modes", "graphs" if "graphs" in usable else "eager"], ends["training"])
        record(training=found[0] if found else {"error": error})
        print(f"Training {given.train}: {json.dumps(report['training'], indent=1)}", flush=True)

        memory, peaks = (
            Memory(0.9 * machine["gb"]),
            {row["preset"]: row["peak_gb"] for row in plain if "peak_gb" in row},
        )
        more += ["--backend", given.backend]

        def compiled(name):
            room = 2 + round(2 * peaks.get(name, 0))
            return memory.call(room, lambda: timed(name, ["compiled"], more, ends["compiled"]))

        record(rows=plain + [row for rows in pool.map(compiled, names) for row in rows])

    failed = sum(bool(part.get("error")) for part in (report["tests"], report["training"], *report["rows"]))
    print(f"{report['seconds']:.0f} s in all. {failed} parts failed or had no time.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
