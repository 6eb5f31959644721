"""`frameloom.shard`, `train`, `sweep` and `evaluate`, as a program calls them."""

import dataclasses
import inspect
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import frameloom
from frameloom.api.child import in_python_terms
from services import ROOT
from support.commands import clean_environment, descendants, own_ray, run, started, survivors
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


def test_evaluate_shows_progress_and_leaves_the_process_as_it_was(squares, capfd, monkeypatch):
    monkeypatch.setattr("frameloom.api.process.log.hasHandlers", lambda: False)  # as in a program that has none
    exec(STATE, names := {})
    before = names["state"]()
    scored = frameloom.evaluate(MODEL, data=squares, clips=np.int64(2))
    assert names["state"]() == before
    out, err = capfd.readouterr()
    assert not out and "x2: clips 2/2" in err
    assert scored.metrics.keys() >= {"psnr", "x4/psnr"} and scored.protocols[0]["clips"] == 2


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
    said = "Give --init-from or --model.min-length. Not a--b.mp4, `frameloom models M --json` or --num-gpus=0."
    assert in_python_terms(said) == said.replace(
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
    said = run([sys.executable, "-m", "mypy", "-c", "\n".join(lines)], expect=1, cwd=ROOT).stdout
    assert re.findall(r"(\d+): error", said) == ["4", "5", "6"], said


IN_A_SESSION = f"""{STATE}
import concurrent.futures, frameloom, ray
ray.init(num_cpus=2, include_dashboard=False, runtime_env={{"env_vars": {{"THEIRS": "yes"}}}})
before, data = state(), sys.argv[1]
with concurrent.futures.ThreadPoolExecutor(1) as thread:
    trained = thread.submit(frameloom.train, "p2p-tiny", data=data, steps=4).result()
swept = frameloom.sweep("p2p-tiny", data=data, steps=4, trials=2, init_from=trained.model)
assert state() == before
assert (trained.model, swept.model, len(swept.trials)) == ("models:/p2p-tiny/1", "models:/p2p-tiny/2", 2)
assert [job["Config"]["runtime_env"]["env_vars"]["THEIRS"] for job in ray._private.state.jobs()] == ["yes"] * 3
assert ray.get(ray.remote(lambda: 7).remote()) == 7
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_calls_use_the_callers_ray_and_leave_it_running(data, tmp_path):
    with own_ray(tmp_path) as variables:
        run([sys.executable, "-c", IN_A_SESSION, data], env=variables, cwd=tmp_path, timeout=880)


@pytest.mark.slow
def test_a_run_whose_caller_is_killed_saves_and_ends(data, tmp_path):
    program = (
        "import sys, frameloom; frameloom.train('p2p-tiny', data=sys.argv[1], steps=10**6, checkpoint_every=10**6)"
    )
    with started([sys.executable, "-c", program, data], env=clean_environment(tmp_path)) as caller:
        assert any(re.match(r"step \d+/", line) for line in caller.stderr)
        others = descendants(caller)
        caller.kill()
        assert survivors(others, 120) == []
    assert list(tmp_path.glob("runs/p2p-tiny/**/*.safetensors"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_notebook_shows_progress_saves_when_interrupted_and_resumes(data, tmp_path):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", connection_file=str(tmp_path / "k.json"))
    folders = dict.fromkeys(["IPYTHONDIR", "JUPYTER_RUNTIME_DIR"], os.fspath(tmp_path))
    manager.start_kernel(env=clean_environment(tmp_path, **folders), cwd=tmp_path)
    kernel = manager.client()

    def cell(code, interrupt_at=None):
        shown = []

        def show(message):
            nonlocal interrupt_at
            shown.append(message["content"].get("text", ""))
            if interrupt_at and re.search(interrupt_at, shown[-1]):
                interrupt_at = manager.interrupt_kernel()

        return kernel.execute_interactive(code, output_hook=show, timeout=400)["content"], "".join(shown)

    try:
        kernel.start_channels()
        kernel.wait_for_ready(120)
        train = f"frameloom.train('p2p-tiny', data={data!r}, steps=300)"
        reply, shown = cell(f"import frameloom\n{train}", interrupt_at=r"\rstep \d+/300")
        assert reply["ename"] == "KeyboardInterrupt", shown
        [saved] = re.findall(r"Stopped at step (\d+), which is saved. The same call resumes.", reply["evalue"])
        reply, shown = cell(f"print('from', {train}.resumed_from)")
        assert reply["status"] == "ok" and f"from {saved}\n" in shown and "\rstep 300/300" in shown, shown
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
