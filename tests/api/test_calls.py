"""`frameloom.shard`, `train`, `sweep` and `evaluate`, as a program calls them."""

import dataclasses
import inspect
import json
import os
import re
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import frameloom
from frameloom.api.child import in_python_terms
from frameloom.training.checkpoints import Checkpoints
from services import ROOT
from support.commands import clean_environment, descendants, own_ray, run, survivors
from support.footage import save_clip, scene

CALLS = frameloom.shard, frameloom.train, frameloom.sweep, frameloom.evaluate
MODEL = ROOT / "tests/training/format1/bmbc-tiny"
STATE = """
import logging, os, random, signal, sys, threading, numpy, torch
def state():
    loggers = logging.getLogger(), *map(logging.getLogger, ["frameloom", "ray", "mlflow"])
    return (
        dict(os.environ), os.getcwd(), sys.stdout, sys.stderr, sys.excepthook,
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [(one.level, one.propagate, list(one.handlers)) for one in loggers],
        torch.get_num_threads(), torch.get_rng_state().tolist(), (torch.tensor(1e-40) * 2).item(),
        random.getstate(), numpy.random.get_state()[1].tolist(),
    )
"""


def as_json(result):
    return json.loads(json.dumps(dataclasses.asdict(result)))


def test_shard_from_a_thread_gives_what_the_command_prints(cli, tmp_path):
    save_clip(tmp_path / "videos/a.mp4", scene(0, 10, 32))
    with ThreadPoolExecutor(1) as thread:
        made = thread.submit(frameloom.shard, tmp_path / "videos", tmp_path / "one", size=32, no_cuts=True).result()
    printed = cli.json("shard", tmp_path / "videos", tmp_path / "two", "--size", 32, "--no-cuts")
    assert (made.frames, made.dataset) == (10, str(tmp_path / "one"))
    assert as_json(made) == printed | {"dataset": made.dataset}


EVALUATING = f"""{STATE}
import frameloom
before = state()
scored = frameloom.evaluate(sys.argv[1], data=sys.argv[2], clips=numpy.int64(2))
assert not (changed := [(old, new) for old, new in zip(before, state()) if old != new]), str(changed)[:500]
assert "x4/psnr" in scored.metrics and scored.protocols[0]["clips"] == 2
"""


def test_evaluate_shows_progress_and_leaves_the_process_as_it_was(data):
    done = run([sys.executable, "-c", EVALUATING, MODEL, data])
    assert not done.stdout and "x2: clips 2/2" in done.stderr


STAND_INS = """
import os, pathlib, signal, time
from frameloom.api.process import in_own_process
from frameloom.progress import Progress
from frameloom.runs.record import stop_requests

class InterruptsWhileSent(str):
    def __reduce__(self):
        signal.raise_signal(signal.SIGINT)
        return str, ("note",)

@in_own_process
def interrupted_while_reporting():
    with stop_requests() as stop_wanted, Progress("step", 1) as progress:
        progress.update(1, InterruptsWhileSent())
        return stop_wanted()

@in_own_process
def restarted_while_saving():
    with stop_requests() as stop_wanted:
        os.kill(caller := os.getppid(), signal.SIGINT)
        while not stop_wanted():
            time.sleep(0.01)
        os.kill(caller, signal.SIGKILL)
        time.sleep(0.5)
        pathlib.Path("saved").touch()
"""


def test_an_interrupt_neither_hangs_a_report_nor_counts_twice_at_a_restart(tmp_path):
    """To restart a kernel, Jupyter interrupts it, and ends it a few seconds later."""
    (tmp_path / "stand_ins.py").write_text(STAND_INS)
    program = (
        "from stand_ins import *; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "assert interrupted_while_reporting(); restarted_while_saving()"
    )
    run([sys.executable, "-c", program], expect=-signal.SIGKILL, timeout=120, cwd=tmp_path)
    assert (tmp_path / "saved").exists()


def test_settings_are_keywords_and_nest(cli, data, tmp_path):
    (tmp_path / "run.yaml").write_text("preset: p2p-tiny\nlr: 0.5\nmodel: {beta: 0.25, mirror: true}")
    settings = {"steps": 7, "model": {"beta": 0.125, "test_lengths": (5,)}, "model.alpha_cpc": 3}
    search = {"model": {"beta": "1e-3:1:log"}, "lr": (0.1, 0.2)}
    planned = frameloom.sweep(
        data=Path(data), config=tmp_path / "run.yaml", search=search, search_only=True, dry_run=True, **settings
    )
    flags = "--steps 7 --model.beta .125 --model.test-lengths 5 --model.alpha-cpc 3 --search-only --dry-run"
    flags += " --search model.beta=1e-3:1:log lr=0.1,0.2"
    assert as_json(planned) == cli.json("sweep", "--config", tmp_path / "run.yaml", "--data", data, *flags.split())
    assert (planned.config["lr"], planned.config["model"]["beta"]) == (0.5, 0.125)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: frameloom.train("p2p-tiny", dataset="x"), "train has no keyword dataset. Did you mean data?"),
        (lambda: frameloom.train("p2p-tiny", data="x", beta=1), "Did you mean model.beta?"),
        (lambda: frameloom.train("p2p-tiny", data="x", checkpoint_every=0), "`checkpoint_every` must be at least 1."),
        (lambda: frameloom.evaluate("m", data="x", clips="some"), "`clips` takes int | None; not 'some'."),
        (lambda: frameloom.shard("videos"), "missing a required argument: 'dataset'"),
    ],
)
def test_a_mistake_is_named_by_its_keyword(call, message):
    with pytest.raises(frameloom.UserError, match=re.escape(message)):
        call()


def test_only_flags_become_keywords():
    said = (
        "Give --init-from or --model.min-length. Not a--b.mp4, `frameloom models M --json` or --num-gpus=0. Try --lr."
    )
    assert in_python_terms(said) == said.replace("--lr", "`lr`").replace(
        "--init-from or --model.min-length", "`init_from` or `model.min_length`"
    )


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_help_explains_every_keyword(call):
    text = call.__doc__ + frameloom.train.__doc__ * (call is frameloom.sweep)
    assert set(re.findall(r"^ +\**(\w+): ", text, re.MULTILINE)) >= inspect.signature(call).parameters.keys()


def test_the_import_is_light():
    program = "import sys, frameloom; print(*{'numpy', 'pydantic', 'rich', 'tyro'} & sys.modules.keys())"
    assert run([sys.executable, "-c", program]).stdout == "\n"


@pytest.mark.slow
def test_a_type_checker_knows_keywords_and_results(tmp_path):
    lines = [
        "import pathlib, frameloom",
        "frameloom.train('p', data=pathlib.Path(), lr=0.1, model={'beta': 1}).model.upper()",
        "frameloom.sweep('p', data=frameloom.open_dataset('d'), dry_run=True).search.keys()",
        "frameloom.train('p', data='d', steps='many')",
        "frameloom.shard('a', 'b', sise=3)",
        "frameloom.evaluate('m', data='d').metrix",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    said = run([sys.executable, "-m", "mypy", tmp_path / "use.py"], expect=1, cwd=ROOT).stdout
    assert re.findall(r"(\d+): error", said) == ["4", "5", "6"], said


IN_A_SESSION = f"""{STATE}
import concurrent.futures, frameloom, ray
# Workers find the plug-in only if they get the caller's runtime environment.
workers_path = os.pathsep.join([os.path.abspath("site"), os.environ.get("PYTHONPATH", "")])
ray.init(num_cpus=2, include_dashboard=False, runtime_env=dict(env_vars=dict(PYTHONPATH=workers_path)))
sys.path.append("site")
before, data = state(), sys.argv[1]
with concurrent.futures.ThreadPoolExecutor(1) as thread:
    trained = thread.submit(frameloom.train, "steered-tiny", data=data).result()
scored = frameloom.evaluate(trained.model, data=data, html="report.html", picture="clips.png")
swept = frameloom.sweep("steered-tiny", data=data, steps=4, trials=2)
assert not (changed := [(old, new) for old, new in zip(before, state()) if old != new]), str(changed)[:500]
assert ray.get(ray.remote(lambda: 7).remote()) == 7
assert len(ray._private.state.jobs()) == 4
assert (trained.model, swept.model, len(swept.trials)) == ("models:/steered-tiny/1", "models:/steered-tiny/2", 2)
assert trained.metrics["val/psnr"] > trained.metrics["baseline/repeat/psnr"] + 6, trained
assert scored.metrics["psnr"] > scored.baselines["repeat"]["psnr"] + 6, scored
[still, *_], _ = frameloom.open_dataset(data).samples("test")
_, moved = frameloom.load_model(trained.model).run(still, label="right")
assert abs(moved[:, 1:] - still[:, :-1].astype(int)).mean() < abs(moved - still.astype(int)).mean() / 3
"""


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_script_with_its_own_ray_and_no_main_guard_uses_the_conditioned_plug_in(labelled, tmp_path):
    source = shutil.copytree(ROOT / "examples/steered", tmp_path / "source")
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", source]
    run([sys.executable, "-m", "pip", *install])
    (tmp_path / "script.py").write_text(IN_A_SESSION)
    with own_ray(tmp_path) as variables:
        run([sys.executable, "script.py", labelled.url], env=variables, cwd=tmp_path, timeout=1400)
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_notebook_shows_progress_and_saves_when_it_is_interrupted_or_killed(data, tmp_path):
    jupyter = pytest.importorskip("jupyter_client", reason="`make test-all` installs it")
    manager = jupyter.KernelManager(transport="ipc", connection_file=str(tmp_path / "k.json"))
    folders = dict.fromkeys(["IPYTHONDIR", "JUPYTER_RUNTIME_DIR"], os.fspath(tmp_path))
    manager.start_kernel(env=clean_environment(tmp_path, **folders), cwd=tmp_path)
    kernel = manager.client()

    def outputs(seconds=240):
        """With one deadline for all, since a run that goes on sends progress for ever."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            yield kernel.get_iopub_msg(timeout=left)["content"]
        raise TimeoutError

    def train_until_progress_shows():
        kernel.execute(
            f"import frameloom; frameloom.train('p2p-tiny', data={data!r}, steps=10**6, checkpoint_every=10**6)",
            stop_on_error=False,  # or the kernel drops the cell that follows the interrupted one
        )
        shown, contents = "", outputs()
        while not re.search(r"\rstep \d+/1000000", shown):
            content = next(contents)
            assert "ename" not in content, content
            shown += content.get("text", "")
        return shown

    def saved():
        return Checkpoints(str(tmp_path / "runs/p2p-tiny")).newest_step()

    try:
        kernel.start_channels()
        kernel.wait_for_ready(120)
        train_until_progress_shows()
        manager.interrupt_kernel()
        reply = next(content for content in outputs(120) if "ename" in content)
        assert (first := saved()) and reply["ename"] == "KeyboardInterrupt"
        assert reply["evalue"] == f"Stopped at step {first}, which is saved. The same call resumes."

        assert f"Resuming from step {first}." in train_until_progress_shows()
        others = descendants(manager.provisioner.process)
        manager.provisioner.process.kill()
        assert others and survivors(others, 120) == [] and saved() > first
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
