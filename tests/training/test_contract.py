"""What holds for every model."""

import functools
import json

import numpy as np
import pytest
import torch
import torch._functorch.config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from frameloom.errors import UserError
from frameloom.evaluation.score import score
from frameloom.evaluation.validation import picture
from frameloom.fields import fields_of, with_fields
from frameloom.models import tensors
from frameloom.models.catalog import presets
from frameloom.models.contract import Draws, PerceptualModel
from frameloom.models.layers.vgg import VGG16
from frameloom.models.weights import read_model, save_model
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model
from support.models import gradients, random_batches, random_clips
from support.networks import NETWORKS, RECORD, lively, measured, narrow_vgg, precise, predicted
from support.teamwork import assert_two_workers_equal_one

TINY = {name: preset.config for name, preset in presets().items() if name.endswith("-tiny")}
every_network = pytest.mark.parametrize("name", NETWORKS)
every_family = pytest.mark.parametrize("config", TINY.values(), ids=TINY)


def step_each_stage(trainer):
    for stage, steps in timeline(trainer.config):
        yield trainer.step(steps[0], next(random_batches(stage, steps, range(stage.batch_size))))


@every_network
def test_a_network_is_shrunk(name):
    with torch.device("meta"):
        assert sum(p.numel() for p in NETWORKS[name].build().parameters()) < 200_000, "add its sizes to LIMITS"


@every_network
def test_losses_and_outputs_are_as_recorded(name):
    found, recorded = measured(NETWORKS[name]), json.loads(RECORD.read_bytes())[name]
    assert found.keys() == recorded.keys()
    for key, values in recorded.items():
        assert len(set(values)) > 1 or not key.startswith("output"), "a blank output shows nothing"
        tolerance = {"atol": 1} if isinstance(values[0], int) else {"rtol": 5e-3, "atol": 1e-5}
        np.testing.assert_allclose(found[key], values, **tolerance, err_msg=key)


def test_two_workers_gradients_equal_one_workers(tmp_path):
    assert_two_workers_equal_one(tmp_path, "cpu")


@pytest.mark.parametrize("name", [name for name in NETWORKS if name not in ("p2p-mnist", "p2p-weizmann")])
def test_a_batch_of_one_clip_gives_the_gradients_of_that_clip_twice(name):
    """Kernels take other paths for a lone picture. P2P's paper network refuses such a batch."""
    stage, cpu, found = NETWORKS[name].stages()[0], torch.device("cpu"), []
    with precise(NETWORKS[name]) as (model, dtype):
        for rows in ([0], [0, 0]):
            clips = tensors.to_float(torch.tensor(random_clips(stage.clips, 1)[rows])).to(dtype)
            losses = tensors.place(model, cpu).losses(clips, stage.name, Draws((0, 0), rows, cpu))
            found.append(torch.cat(list(gradients(model, losses.objectives).values())))
    assert (found[0] - found[1]).norm() < 1e-4 * found[1].norm()


class NothingFromTheHost(TorchDispatchMode):
    """Fails when a host tensor meets a device one other than by a copy that does not wait. Scalars may."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        devices = {x.device.type for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.ndim}
        assert len(devices) <= 1, f"{function} mixes devices"
        if function is torch.ops.aten._to_copy.default and args[0].device.type == "cpu" and args[0].ndim:
            assert kwargs.get("device") != torch.device("meta") or kwargs.get("non_blocking"), "a copy that waits"
        if function is torch.ops.aten._fused_adamw_.tensor_lr:  # it has no meta kernel, and returns nothing
            return None
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", presets())
def test_a_step_stays_on_its_device_and_never_reads_it(name, monkeypatch):
    """Meta tensors hold no values, so `.item()`, a branch on a tensor or a copy to the host raises."""
    config = presets()[name].config.model_copy(update={"batch_size": 2})
    with torch.device("meta"):
        model, vgg = config.build(), VGG16()
    monkeypatch.setattr(PerceptualModel, "vgg", property(lambda self: vgg))
    trainer = Trainer(config, model, torch.device("meta"))
    with NothingFromTheHost():
        for terms in step_each_stage(trainer):
            assert {term.device.type for term in terms.values()} == {"meta"}


@every_family
def test_bf16_gives_nearly_the_same_losses(config, monkeypatch):
    monkeypatch.setattr(tensors, "has_bf16", lambda device: True)
    full, half = (
        next(
            step_each_stage(
                Trainer(with_fields(config, {"precision": precision}), new_model(config), torch.device("cpu"))
            )
        )
        for precision in ("fp32", "bf16")
    )
    torch.testing.assert_close(half, full, rtol=0.1, atol=1e-3)


@pytest.mark.slow
@every_family
def test_compiled_steps_give_the_same_losses(config, monkeypatch):
    """Traced as for a GPU, and run without generating kernels."""
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    torch.compiler.reset()
    plain, compiled = (Trainer(config, new_model(config), torch.device("cpu"), compiled=how) for how in (False, True))
    for _ in range(2):
        torch.testing.assert_close(*(list(step_each_stage(one)) for one in (plain, compiled)), rtol=1e-2, atol=1e-4)
    assert compiled.state().keys() == plain.state().keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in NETWORKS if name.endswith(("-tiny", "-base", "bmbc-small", "mnist"))]
)
def test_the_compiler_meets_no_graph_break_and_does_not_trace_each_step(name, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend, fullgraph=True))
    torch.compiler.reset()
    longer = {"model.max_length": 9} if name.startswith("p2p") else {}  # for many numbers of kept frames
    config = with_fields(NETWORKS[name], {"steps": 100} | longer)
    trainer = Trainer(config, new_model(config), torch.device("cpu"), compiled=True)
    with narrow_vgg():
        for stage, steps in timeline(config):
            counts = []
            for step in steps[:8]:
                trainer.step(step, random_clips(stage.clips, stage.batch_size))
                counts.append(len(graphs))
            # Later graphs are for a size that turns out to vary, or for another branch. None is for a step.
            assert 0 < counts[-1] <= counts[0] + 3, counts


@every_family
def test_a_step_survives_weights_that_are_not_finite(config):
    trainer = Trainer(config, new_model(config), torch.device("cpu"))
    for parameter in trainer.model.parameters():
        parameter.data.fill_(torch.nan)
    assert len(list(step_each_stage(trainer))) == len(config.stages())  # a kernel that meets NaN may crash the process


@every_network
def test_a_saved_model_predicts_the_same(name, tmp_path):
    trainer = Trainer(NETWORKS[name], lively(NETWORKS[name]), torch.device("cpu"))
    with narrow_vgg():
        list(step_each_stage(trainer))
    save_model(trainer.evaluating(), tmp_path)
    np.testing.assert_equal(predicted(read_model(tmp_path)), predicted(trainer.model))

    described = tmp_path / "config.json"
    described.write_text(described.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(UserError, match="format 2"):
        read_model(tmp_path)


@every_family
def test_scores_do_not_depend_on_batching_or_on_the_weights_searched(config):
    protocol, objective = config.validation(), config.objective()
    clips = random_clips(protocol.clips, 4)
    other = with_fields(config, {name: span.high for name, span in config.search_space().items()})
    together = score(new_model(config).eval(), protocol, [clips])
    apart = score(new_model(other).eval(), other.validation(), [clips[:1], clips[1:]])
    assert len(together) > 1, "no baseline"
    assert {objective.metric, *objective.trade_off} <= together["model"].metrics.keys()
    np.testing.assert_allclose(
        apart["model"].metrics[objective.metric], together["model"].metrics[objective.metric], rtol=1e-4
    )
    assert picture(new_model(config).eval(), [clips]).std() > 0


def test_scores_are_taken_without_tf32_and_training_keeps_it():
    def precisions():
        return [kernel.fp32_precision for kernel in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn)]

    model, protocol, seen = new_model(TINY["p2p-tiny"]).eval(), TINY["p2p-tiny"].validation(), set()
    model.prior.register_forward_hook(lambda *_: seen.update(precisions()))
    score(model, protocol, [random_clips(protocol.clips, 1)])
    assert seen == {"ieee"} and precisions() == ["tf32", "tf32"]


@pytest.mark.parametrize("name", presets())
def test_presets_are_named_after_their_family_and_search_their_own_fields(name):
    config = presets()[name].config
    assert name.startswith(f"{config.family}-")
    assert config.search_space().keys() <= fields_of(config).keys()


def test_compiled_code_can_be_differentiated_twice_only_after_the_trainers_private_setting():
    def differentiate_once_then_twice():
        torch.compiler.reset()
        network = torch.compile(lambda x: (x @ x @ x).sum(), backend="aot_eager")
        values = torch.ones(3, 3, requires_grad=True)
        network(values).backward()
        network(values).backward(retain_graph=True)

    config = presets()["p2p-tiny"].config
    with torch._functorch.config.patch(donated_buffer=True):
        with pytest.raises(RuntimeError, match="donated buffers"):
            differentiate_once_then_twice()
        Trainer(config, new_model(config), torch.device("cpu"), compiled=True)
        differentiate_once_then_twice()
