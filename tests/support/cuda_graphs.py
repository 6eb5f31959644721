"""CUDA's graphs, acted out on a CPU: a replay repeats the recorded operations on the same memory, and runs no model."""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not aten._local_scalar_dense.default, "a graph cannot hand a value to the host"
        assert function is not aten.lift_fresh.default or not args[0].ndim, "a graph cannot take values from the host"
        result = function(*args, **(kwargs or {}))
        if not (function.is_view or torch.Tag.inplace_view in function.tags):
            self.operations.append((function, *tree_map_only(torch.Tensor, aten.alias, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for function, args, kwargs, result in self.operations:
            # An LSTM's kernel keeps what its backward pass needs only where gradients are wanted.
            with torch.set_grad_enabled(function is aten.mkldnn_rnn_layer.default):
                again = function(*args, **kwargs)
            for place, values in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(place, torch.Tensor) and place.data_ptr() != values.data_ptr():
                    place.copy_(values)


@contextlib.contextmanager
def acted_out(trainer):
    """Recording computes nothing on a GPU. Here it must, so what it changed in the trainer is put back."""

    @contextlib.contextmanager
    def record(graph, *_, **__):
        state = [*trainer.state().values(), *(optimizer._message for optimizer in trainer.optimizers.values())]
        before = [values.clone() for values in state]
        with graph:
            yield
        for values, old in zip(state, before, strict=True):
            values.copy_(old)

    with mock.patch.multiple(
        torch.cuda,
        CUDAGraph=Graph,
        graph=mock.create_autospec(torch.cuda.graph, side_effect=record),
        **dict.fromkeys(["Stream", "stream", "current_stream", "graph_pool_handle"], mock.DEFAULT),
    ):
        Graph.replays = 0
        yield
