"""Micro-batches, memory, and what a GPU asks of a step. `test_gpu.py` has what only a GPU can show."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from frameloom.errors import OutOfMemory, UserError
from frameloom.evaluation.validation import validate
from frameloom.fields import with_fields
from frameloom.models.catalog import preset, presets
from frameloom.models.contract import PerceptualModel
from frameloom.models.layers import norm_kernels, norms
from frameloom.models.layers.norms import TeamBatchNorm
from frameloom.models.layers.vgg import VGG16
from frameloom.training.graphs import Graphs
from frameloom.training.memory import advice, check_micro_batch
from frameloom.training.timeline import passes_of, timeline
from frameloom.training.trainer import Trainer, new_model
from support.cuda_graphs import Graph, acted_out
from support.models import StagedConfig, random_batches, random_clips, stirred
from support.networks import NETWORKS, narrow_vgg
from support.teamwork import batch_norm_aside, one_step_of_each_stage

CPU, META = torch.device("cpu"), torch.device("meta")


def each_of(names, quick):
    cases = [pytest.param(name, marks=() if name.endswith(quick) else pytest.mark.slow) for name in names]
    return pytest.mark.parametrize("name", cases)


every_network = each_of(NETWORKS, quick=("-tiny", "-base", "bmbc-small"))


@given(st.integers(1, 6), st.integers(0, 30), st.none() | st.integers(1, 12))
def test_passes_weigh_each_clip_once_and_all_workers_make_as_many(workers, extra, micro_batch):
    batch = workers + extra
    passes = [passes_of(rank, workers, batch, micro_batch) for rank in range(workers)]
    weights = np.zeros(batch)
    for rows, weight in (one for own in passes for one in own):
        assert 1 <= len(rows) <= (micro_batch or batch)
        weights[rows] += weight / len(rows)
    np.testing.assert_allclose(weights, 1 / batch)
    assert {len(own) for own in passes} == {-(-batch // (workers * (micro_batch or batch)))}


@every_network
def test_micro_batches_give_the_whole_batchs_losses_and_gradients(name):
    config = NETWORKS[name].model_copy(update={"batch_size": 5})
    with batch_norm_aside():
        whole, parts = (one_step_of_each_stage(config, CPU, micro_batch) for micro_batch in (None, 3))
    for key, expected in whole.items():
        assert (parts[key] - expected).norm() < 1e-4 * expected.norm(), key


def test_validation_gives_the_same_in_micro_batches_and_takes_them_when_memory_is_short(squares):
    model, seen = new_model(with_fields(preset("p2p-tiny"), {"model.test_clips": 3})).eval(), []
    whole = validate(squares, model, 1)
    model.decoder.pair.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    asked = validate(squares, model, 1, micro_batch=2)
    assert set(seen) == {1, 2}
    model.decoder.pair.register_forward_pre_hook(lambda _, inputs: on_a_gpu() if len(inputs[0]) > 1 else None)
    for parts in asked, validate(squares, model, 1):
        assert parts.metrics == pytest.approx(whole.metrics, rel=1e-4, abs=1e-7)


def test_a_micro_batch_that_cannot_work_is_refused_and_never_advised():
    paper = with_fields(preset("p2p-mnist"), {"batch_size": 9})
    with pytest.raises(UserError, match="at least 1"):
        check_micro_batch(paper, 0)
    with pytest.raises(UserError, match=r"--micro-batch 2 leaves a pass with a batch of 1: .*normalises each code"):
        check_micro_batch(paper, 2)
    assert "--micro-batch 3 " in advice(paper, 4)
    assert "can go no lower" in advice(paper, 3)


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nSee the documentation.")


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**58), lambda: np.empty(2**58), on_a_gpu])
def test_out_of_memory_is_one_line_that_says_what_to_set(allocate):
    config = StagedConfig(steps=9, batch_size=5, lr=0.01)
    trainer, batch = Trainer(config, new_model(config), CPU), random_clips(config.stages()[0].clips, 5)
    hook = trainer.model.critic.register_forward_hook(lambda *_: allocate())
    with pytest.raises(OutOfMemory, match=r"^Out of memory\. 5 clips at once .* --micro-batch 3 resumes\.$"):
        trainer.step(0, batch)
    hook.remove()
    with pytest.raises(RuntimeError, match="channels"):  # any other error stays as it is
        trainer.step(0, batch[..., :2])


class Launches(TorchDispatchMode):
    """Counts all but views and bare allocations. The plain batch-norm kernels give the shapes of CUDA's."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.count += not (function.is_view or "empty" in name or name == "_unsafe_view")
        if name.startswith("batch_norm_"):
            function = getattr(norm_kernels, name)
        return None if name == "_fused_adamw_" else function(*args, **(kwargs or {}))


def launches(config, workers):
    """Of each worker's second step, since the first fills caches."""
    counter, stage = Launches(), config.stages()[0]
    team = mock.patch.multiple(
        dist,
        is_initialized=lambda: True,
        get_world_size=lambda: workers,
        get_rank=lambda: 0,
        get_backend=lambda: "gloo",
        all_reduce=torch.Tensor.neg_,  # one operation
    )
    with META:
        model, vgg = config.build(), VGG16().requires_grad_(False)
    with team, mock.patch.object(norms, "kernels_for", lambda _: torch), mock.patch.object(PerceptualModel, "vgg", vgg):
        trainer = Trainer(config.model_copy(update={"batch_size": 2 * workers}), model, META)
        with counter:
            for _ in range(2):
                counter.count = 0
                trainer.step(0, random_clips(stage.clips, 2))
    return counter.count


@each_of(["monkeynet-base", "monkeynet-actions", "p2p-mnist", "videoae-realestate10k"], quick="realestate10k")
def test_a_step_of_two_workers_has_under_1_3_times_the_operations_of_ones(name):
    one, two = (launches(presets()[name].config, workers) for workers in (1, 2))
    print(f"{name}: {one} operations with one worker, {two} with two")
    assert two < 1.3 * one


@every_network
def test_replayed_graphs_train_exactly_as_plain_steps_do(name):
    config = NETWORKS[name].model_copy(update={"batch_size": 4, "steps": 100})
    plain, graphed = (Trainer(config, stirred(config, 0.02).float(), CPU, micro_batch=2) for _ in range(2))
    with narrow_vgg(), acted_out(graphed):
        graphed.graphs = Graphs()
        for stage, steps in timeline(config):
            before = Graph.replays
            for step, batch in zip(steps[:3], random_batches(stage, steps, range(stage.batch_size)), strict=False):
                torch.testing.assert_close(graphed.step(step, batch), plain.step(step, batch), rtol=0, atol=0)
            assert Graph.replays - before >= 3
    torch.testing.assert_close(graphed.state(), plain.state(), rtol=0, atol=0)


def test_a_model_that_reads_the_generators_itself_gets_no_graph():
    config = StagedConfig(steps=9, batch_size=5, lr=0.01)
    plain, graphed = (Trainer(config, new_model(config), CPU) for _ in range(2))
    with acted_out(graphed):
        graphed.graphs = Graphs()
        for step, batch in enumerate(random_batches(config.stages()[0], range(3), range(5))):
            assert graphed.step(step, batch) == plain.step(step, batch)
    assert Graph.replays == 0


def test_groups_as_channels_equal_groups_one_after_another():
    maps = torch.randn(12, 3, 4, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64).requires_grad_()
    found = []
    for is_compiling in (False, True):
        norm = TeamBatchNorm(3).double()
        with mock.patch.object(torch.compiler, "is_compiling", return_value=is_compiling):
            made = norm(maps, groups=4)
        slopes = torch.autograd.grad(made.sin().sum(), [maps, *norm.parameters()])
        found.append([made, *slopes, norm.running_mean, norm.running_var])
    torch.testing.assert_close(*found)
