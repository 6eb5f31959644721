import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_gpu_benchmark_runs_on_bare_pytorch_and_survives_a_row_that_fails(tmp_path):
    for name in ("ray", "mlflow", "av", "tyro", "simplejpeg", "s3fs"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on this machine')")
    crash = "import os, sys\nif sys.orig_argv[2:4] == ['time', 'p2p-tiny']:\n    os._exit(9)"
    (tmp_path / "sitecustomize.py").write_text(crash)
    words = "--seconds 1400 --only p2p-tiny monkeynet-tiny --train monkeynet-tiny --train-steps 100 --backend eager"
    script, report = Path(__file__).parents[1] / "benchmarks/gpu.py", tmp_path / "report.json"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run([sys.executable, script, *words.split(), "--json", report], env=environment).returncode == 1
    found = json.loads(report.read_text())
    crashed, timed = (
        [row for row in found["rows"] if row["preset"] == name] for name in ("p2p-tiny", "monkeynet-tiny")
    )
    assert found["tests"]["error"] is None
    assert [row["error"][:13] for row in crashed] == ["exit status 9"] * 3
    assert [row["mode"] for row in timed if row["step_ms"] > 0] == ["eager", "bf16", "compiled"]
    assert [row["loss"] for row in timed] == pytest.approx([timed[0]["loss"]] * 3, rel=0.1)
    assert found["training"]["held_out"]["model"]["l1"] < found["training"]["held_out"]["untrained"]["l1"]
