"""A PyTorch profile of a few steps, as files."""

import tempfile
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

WARM_UP, STEPS = 10, 3


class Profile:
    """Of the steps soon after `start`: the first ones compile, choose kernels and wait for data."""

    def __init__(self, start: int, total: int, device: torch.device) -> None:
        first = max(start, min(start + WARM_UP, total - STEPS))
        self._steps, self._is_on_gpu = range(first, min(first + STEPS, total)), device.type == "cuda"
        self._profiler: profile | None = None

    def reach(self, done: int) -> dict[str, bytes]:
        """Call it before the first step and after each. After the last one that it records, it gives the files."""
        if self._steps and done == self._steps.start:
            activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * self._is_on_gpu]
            self._profiler = profile(activities=activities, acc_events=True)  # or it warns of cycles, and has none
            self._profiler.start()
        if done != self._steps.stop or not (profiler := self._profiler):
            return {}
        self.close()
        order = "self_device_time_total" if self._is_on_gpu else "self_cpu_time_total"
        with tempfile.TemporaryDirectory() as scratch:
            profiler.export_chrome_trace(str(trace := Path(scratch, "trace.json.gz")))
            name = f"profile/steps-{self._steps.start + 1}-{done}"
            table = profiler.key_averages().table(order, row_limit=50)
            return {f"{name}.pt.trace.json.gz": trace.read_bytes(), f"{name}.txt": table.encode()}

    def close(self) -> None:
        if self._profiler:
            self._profiler.stop()
        self._profiler = None
