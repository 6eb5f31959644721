import copy
import gzip
import itertools
import json

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from frameloom.errors import Diverged, OutOfMemory, UserError
from frameloom.models.contract import Draws
from frameloom.models.spec import Objective, Plateau, Update
from frameloom.models.tensors import to_float
from frameloom.storage.files import read_if_there
from frameloom.training import checkpoints as checkpoints_module
from frameloom.training.checkpoints import Checkpoints
from frameloom.training.group import ProcessGroup
from frameloom.training.loop import Loop
from frameloom.training.optimizer import Optimizer, PlateauScheduler
from frameloom.training.timeline import Event, rows_of, timeline
from frameloom.training.trainer import Trainer, new_model, section
from support.models import StagedConfig, random_batches
from support.runs import writable

CONFIG = StagedConfig(steps=12, batch_size=5, lr=0.01)


def loop_in(folder, config=CONFIG, **options):
    trainer = Trainer(config, new_model(config), torch.device("cpu"))
    return Loop(trainer, random_batches, writable(folder), lambda model: None, **options)


def weights(loop):
    return {name: value.clone() for name, value in loop.trainer.model.state_dict().items()}


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def run_until(loop, step):
    for event in loop.run():
        if event.step == step:
            break


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    loop = loop_in(tmp_path_factory.mktemp("unbroken"))
    list(loop.run())
    return weights(loop)


def test_each_stage_trains_its_own_parts_and_freezes_the_rest(tmp_path):
    loop = loop_in(tmp_path)
    seen = {event.step: (weights(loop), event.metrics) for event in loop.run()}

    def changed(first, last):
        return {name.split(".")[0] for name in seen[0][0] if not torch.equal(seen[first][0][name], seen[last][0][name])}

    assert changed(0, 8) == {"generator", "critic"}
    assert changed(8, 12) == {"predictor"}  # running statistics included
    own = {f"{kind}/{update}" for kind in ("loss", "lr", "grad_norm") for update in ("generator", "critic")}
    assert seen[8][1].keys() == own | {"clips_per_second", "data_wait_share", "memory/host_gb"}
    assert [seen[step][1]["lr/generator"] for step in (1, 8)] == pytest.approx([0.01, 0.0025])
    assert 0.1 < seen[8][1]["memory/host_gb"] < 100


def test_a_step_is_plain_adam_on_gradients_taken_at_the_same_weights():
    trainer, plain, stage = (
        Trainer(CONFIG, new_model(CONFIG), torch.device("cpu")),
        new_model(CONFIG),
        CONFIG.stages()[0],
    )
    generator = torch.optim.Adam(plain.generator.parameters(), 0.01)
    critic = torch.optim.Adam(plain.critic.parameters(), 0.02, (0.0, 0.99))
    for step, batch in enumerate(random_batches(stage, range(3), range(5))):
        trainer.step(step, batch)
        losses = plain.losses(to_float(torch.tensor(batch)), stage.name, Draws((0, step), range(5), plain.device))
        plain.zero_grad()
        losses.objectives["generator"].backward(inputs=list(plain.generator.parameters()), retain_graph=True)
        losses.objectives["critic"].backward(inputs=list(plain.critic.parameters()))
        norms = {
            "grad_norm/generator": torch.nn.utils.clip_grad_norm_(plain.generator.parameters(), 0.5),
            "grad_norm/critic": torch.nn.utils.get_total_norm([p.grad for p in plain.critic.parameters()]),
        }
        torch.testing.assert_close(trainer.readings(), {"lr/generator": 0.01, "lr/critic": 0.02} | norms)
        generator.step()
        critic.step()
    for name in ("generator.0.weight", "critic.weight", "critic.bias"):
        torch.testing.assert_close(trainer.model.get_parameter(name), plain.get_parameter(name))


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muon_steps_as_pytorchs_does(shape):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(*shape))
    theirs, start = copy.deepcopy(ours), ours[0].weight.detach().clone()
    update = Update("all", ("0",), 0.01, weight_decay=0.1, muon=("0",))
    optimizer = Optimizer(ours, update)
    muon = torch.optim.Muon([theirs[0].weight], 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.AdamW([theirs[0].bias], 0.01, weight_decay=0.1)
    for step, batch in enumerate(torch.randn(3, 40, shape[0])):
        optimizer.zero_grad()
        optimizer.differentiate(ours(batch).square().mean(), keep_graph=False)
        optimizer.step(update, step, 3, ProcessGroup())
        theirs.zero_grad()
        theirs(batch).square().mean().backward()
        muon.step()
        adam.step()
    assert (ours[0].weight - theirs[0].weight).norm() < 0.05 * (theirs[0].weight - start).norm()  # theirs is in bf16
    torch.testing.assert_close(ours[0].bias, theirs[0].bias, atol=1e-4, rtol=0)
    assert optimizer.state["steps"] == 3


@pytest.mark.parametrize("killed_at", [1, 5, 8, 9, 11])
def test_a_resumed_run_ends_bit_identical(tmp_path, unbroken, killed_at):
    run_until(loop_in(tmp_path, checkpoint_every=2), killed_at)
    loop = loop_in(tmp_path, checkpoint_every=2)
    events = list(loop.run())
    assert events[0].step == killed_at // 2 * 2
    assert_same(weights(loop), unbroken)
    assert len(list(tmp_path.iterdir())) == 3


def test_asking_to_stop_saves_that_step(tmp_path, unbroken):
    answers = iter([False] * 4 + [True])
    assert list(loop_in(tmp_path, stop_wanted=lambda: next(answers)).run())[-1].step == 5
    loop = loop_in(tmp_path)
    events = list(loop.run())
    assert [event.step for event in events[:6]] == [5, 1, 2, 3, 4, 5]  # the metrics that may never have been logged
    assert_same(weights(loop), unbroken)


def test_out_of_memory_loses_no_step_and_the_run_goes_on_in_micro_batches(tmp_path, unbroken):
    def loop_with_room_for_two_clips(**options):
        loop = loop_in(tmp_path)
        loop.trainer = Trainer(CONFIG, new_model(CONFIG), torch.device("cpu"), **options)
        loop.trainer.model.predictor.register_forward_hook(
            lambda _, __, made: made if len(made) < 3 else torch.empty(2**58)
        )
        return loop

    for _ in range(2):
        with pytest.raises(OutOfMemory, match="--micro-batch 2"):
            list(loop_with_room_for_two_clips().run())
        assert Checkpoints(str(tmp_path)).steps() == [8]  # the second stage's first step is the one that fails
    loop = loop_with_room_for_two_clips(micro_batch=2)
    list(loop.run())
    torch.testing.assert_close(weights(loop), unbroken)


def test_a_damaged_checkpoint_is_passed_over_aloud(tmp_path, unbroken):
    run_until(loop_in(tmp_path, checkpoint_every=2), 6)
    newest = max(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:-4] + b"oops")
    loop = loop_in(tmp_path)
    first, *_ = loop.run()
    assert first.step == 4
    assert newest.name in first.warning
    assert_same(weights(loop), unbroken)


@pytest.mark.parametrize("steps", [12, 1200], ids=["at a log point", "between log points"])
def test_a_loss_that_is_not_finite_never_replaces_a_checkpoint(tmp_path, steps):
    config = CONFIG.model_copy(update={"poisoned_step": 4, "steps": steps})
    with pytest.raises(Diverged, match="by step 5"):
        list(loop_in(tmp_path, config, checkpoint_every=1).run())
    checkpoint = Checkpoints(str(tmp_path)).load(pytest.fail)
    assert checkpoint.step == 4
    assert all(value.isfinite().all() for value in checkpoint.state.values())


def test_checkpoints_are_plain_safetensors_and_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints_module, "FORMAT", 2)
        list(loop_in(tmp_path).run())
    with safetensors.safe_open(next(tmp_path.iterdir()), "pt") as file:
        assert json.loads(file.metadata()["frameloom"])["format"] == 2
    with pytest.raises(UserError, match="format 2"):
        list(loop_in(tmp_path).run())


def test_checkpoints_on_s3(s3, unbroken):
    run_until(loop_in(s3, checkpoint_every=2), 9)
    loop = loop_in(s3)
    assert next(iter(list(loop.run()))).step == 8
    assert_same(weights(loop), unbroken)


@given(st.integers(2, 10**7))
def test_stages_cover_every_step_once_and_none_is_empty(steps):
    (_, first), (_, second) = timeline(CONFIG.model_copy(update={"steps": steps}))
    assert (first.start, first.stop, second.stop) == (0, second.start, steps)
    assert first
    assert second
    assert abs(len(first) - steps * 2 / 3) <= 1


@given(st.integers(1, 64), st.integers(0, 200))
def test_workers_rows_make_up_the_batch_and_none_runs_short(workers, extra):
    parts = [rows_of(rank, workers, workers + extra) for rank in range(workers)]
    assert [row for part in parts for row in part] == list(range(workers + extra))
    assert all(parts)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=20), st.integers(0, 3))
def test_a_plateau_lowers_the_rate_as_pytorchs_scheduler_does(epochs, patience):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=patience, eps=0)
    watch = PlateauScheduler(Plateau(2, patience), torch.zeros(()))
    for epoch, loss in enumerate(epochs):
        for step, share in enumerate((0.25, 0.75), 2 * epoch):
            watch.observe(torch.tensor(loss * share), step)
        scheduler.step(loss)
        assert float(watch.state["factor"]) == pytest.approx(optimizer.param_groups[0]["lr"], rel=1e-5, abs=0)


def scored(folder, scores, higher_is_better=True, **options):
    class Scored(StagedConfig):
        def objective(self):
            return Objective("score", higher_is_better)

    def validate(model, step):
        return Event(step, {"val/score": scores[step]})

    return loop_in(folder, Scored(**CONFIG.model_dump()), validate=validate, validate_at=frozenset(scores), **options)


@pytest.mark.parametrize(("higher_is_better", "best"), [(True, 3), (False, 9)])
@pytest.mark.parametrize("killed_at", [3, 4, 9])
def test_the_best_checkpoint_is_kept_over_stages_and_kills(tmp_path, higher_is_better, best, killed_at):
    """Neither is a step at which a checkpoint is due. The lowest score is a tie, which the later step wins."""
    scores, objective = {1: 0.5, 3: 0.9, 5: 0.1, 9: 0.1, 11: 0.3, 12: 0.8}, Objective("score", higher_is_better)
    run_until(reference := loop_in(tmp_path / "reference"), best)
    run_until(scored(tmp_path, scores, higher_is_better, checkpoint_every=2), killed_at)
    list(scored(tmp_path, scores, higher_is_better, checkpoint_every=2).run())
    assert Checkpoints(str(tmp_path)).steps() == [12, 11, 10, best]
    assert_same(
        section(Checkpoints(str(tmp_path)).load(pytest.fail, best_by=objective).state, "model/"), weights(reference)
    )

    next(tmp_path.glob(f"step-*{best}-*")).write_bytes(b"")
    warnings = []
    assert Checkpoints(str(tmp_path)).load(warnings.append, best_by=objective).step == (12 if higher_is_better else 11)
    assert f"step {best} is damaged" in warnings[0]


@pytest.mark.parametrize(("best_by", "overtaken_at"), [(None, 0), *((Objective("score", True), n) for n in range(3))])
def test_a_checkpoint_that_is_replaced_while_it_is_read_is_not_called_damaged(
    tmp_path, monkeypatch, best_by, overtaken_at
):
    events, reads = scored(tmp_path, {step: step for step in range(1, 13)}).run(), itertools.count()
    assert [event.step for event in itertools.islice(events, 3)] == [0, 1, 2]

    def overtaken(*arguments):
        if next(reads) == overtaken_at:
            list(events)
        return read_if_there(*arguments)

    monkeypatch.setattr(checkpoints_module, "read_if_there", overtaken)
    assert Checkpoints(str(tmp_path)).load(pytest.fail, best_by=best_by).step == 12


@pytest.mark.parametrize(("killed_at", "name"), [(0, "steps-10-12"), (10, "steps-11-12")])
def test_a_profile_holds_a_few_steps_and_changes_nothing(tmp_path, unbroken, killed_at, name):
    run_until(loop_in(tmp_path, checkpoint_every=2), killed_at)
    loop = loop_in(tmp_path, profiled=True)
    [files] = [event.files for event in loop.run() if event.files]
    trace = json.loads(gzip.decompress(files[f"profile/{name}.pt.trace.json.gz"]))
    assert sum(event["name"] == "aten::_fused_adamw_" for event in trace["traceEvents"]) == min(3, 12 - killed_at)
    assert b"aten::convolution_backward" in files[f"profile/{name}.txt"]
    assert_same(weights(loop), unbroken)
