"""Passes as CUDA graphs, so that one launch does the work of thousands.

A graph repeats the same kernels on the same memory, and runs no Python. So a pass has a graph for each way that it can
go, and before a replay its random numbers are drawn on the host and copied into that graph's inputs.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..models.contract import Draws

MAX_GRAPHS = 64
"""Passes that go yet other ways run without one."""
Terms = tuple[list[str], Tensor]
Key = tuple[Hashable, ...]


class Request(NamedTuple):
    """A call of `Draws.choice` or `Draws.tensors`."""

    method: str
    draw: Callable[[Draws], Any]


class Recorder(Draws):
    """Notes what a model asks for. Once rewound, it gives the same answers again and draws nothing."""

    def __init__(self, draws: Draws, key: Key) -> None:
        self._draws, self._answers, self._position, self.device = draws, list[Any](), 0, draws.device
        self.path, self.requests, self.inputs = key, dict[Key, Request](), list[Tensor]()
        """The choices and shapes so far; what was asked at each point on the way; and the tensors given."""
        self.can_repeat = True

    def __getattr__(self, name: str) -> Any:
        self.can_repeat = False  # the model reads the generators, the key or the clips' info itself
        return getattr(self._draws, name)

    def tensor(self, values: np.ndarray) -> Tensor:
        self.can_repeat = False
        return self._draws.tensor(values)

    def choice(self, draw: Callable[[Draws], Any]) -> Any:
        return self.answer(Request("choice", draw))

    def tensors(self, draw: Callable[[Draws], list[np.ndarray]]) -> list[Tensor]:
        return self.answer(Request("tensors", draw))

    def answer(self, request: Request) -> Any:
        if self._position == len(self._answers):
            self.requests[self.path] = request
            self._answers.append(answer := getattr(self._draws, request.method)(request.draw))
            if request.method == "tensors":
                self.inputs += answer
                answer = tuple(tensor.shape for tensor in answer)
            self.path += (answer,)
        self._position += 1
        return self._answers[self._position - 1]

    def rewound(self) -> "Recorder":
        self._position = 0
        return self


class Graphs:
    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self.clear()

    def clear(self) -> None:
        """Before other work on the GPU, which needs the graphs' memory and may evict cached tensors that they read."""
        self._pool = torch.cuda.graph_pool_handle()
        self._requests: dict[Key, Request] = {}
        self._clips: dict[torch.Size, Tensor] = {}
        self._graphs: dict[Key, tuple[torch.cuda.CUDAGraph, list[Tensor], Terms]] = {}

    def run(self, name: Hashable, work: Callable[[Tensor, Draws], Terms], clips: Tensor, draws: Draws) -> Terms:
        """As `work(clips, draws)`. Calls with one `name` must have the same `work`."""
        if clips.shape not in self._clips:
            self._clips[clips.shape] = torch.empty_like(clips)
        clips, recorder = self._clips[clips.shape].copy_(clips), Recorder(draws, (name, clips.shape))
        while request := self._requests.get(recorder.path):
            recorder.answer(request)
        if recorder.path not in self._graphs:
            return self._record(lambda: work(clips, recorder.rewound()), recorder)
        graph, inputs, (names, terms) = self._graphs[recorder.path]
        for place, drawn in zip(inputs, recorder.inputs, strict=True):
            place.copy_(drawn)
        graph.replay()
        return names, terms.clone()  # graphs share their memory, so the next may overwrite these

    def _record(self, work: Callable[[], Terms], recorder: Recorder) -> Terms:
        """The first call is this step's pass, and also compiles and fills caches. The second only records."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                terms = work()
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)
        if recorder.can_repeat and len(self._graphs) < MAX_GRAPHS:
            graph = torch.cuda.CUDAGraph()
            # Another thread copies the next batch meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                outputs = work()
            self._graphs[recorder.path] = graph, recorder.inputs, outputs
            self._requests |= recorder.requests
        return terms
