import logging
import subprocess
import sys

import pytest

from frameloom.cli.common import emit, table
from frameloom.cli.main import COMMANDS
from frameloom.models.catalog import tasks
from services import free_ports

YAML = "steps: 7\nlr: 1e-4\nmodel:\n  beta: 2e-5\n  alpha_cpc: 10\n"


def bomb(form):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.format(f'*a{n},' * 9)}\n" for n in range(7))


def test_a_file_is_checked_only_as_the_flags_leave_it(cli, data, tmp_path):
    plain = cli.json("train", "p2p-tiny", "--data", data, "--dry-run")["config"]
    (tmp_path / "run.yaml").write_text("steps: to be set\nlr: &rate 0.5\nmodel: {mirror: true, beta: *rate}")
    flags = ["--config", tmp_path / "run.yaml", "--steps", plain["steps"], "--model.no-mirror", "--dry-run"]
    config = cli.json("train", "p2p-tiny", "--data", data, *flags)["config"]
    assert config == plain | {"lr": 0.5, "model": plain["model"] | {"beta": 0.5, "mirror": False}}


def test_names_can_neither_steer_the_terminal_nor_begin_a_line(cli, tmp_path, capsys):
    name, shown = "é\x1b[2J\nerror: \u202e\udcff", r"é\x1b[2J\nerror: \u202e\udcff"
    assert shown in cli.refusal("interpolate", name, "in.mp4", "-o", tmp_path / "out.mp4")
    logging.getLogger("frameloom.any").warning("Of %s.", name)
    emit({}, [name, *table(["source"], [[name]])], as_json=False)
    assert capsys.readouterr() == (f"{shown}\nsource\n{shown}\n", f"warning: Of {shown}.\n")


def test_flags_beat_the_file_which_beats_the_preset(cli, data, tmp_path):
    (tmp_path / "run.yaml").write_text(YAML)
    flags = ["--config", tmp_path / "run.yaml", "--model.alpha-cpc", "1e3", "--model.mirror", "--dry-run"]
    config = cli.json("train", "p2p-tiny", "--data", data, *flags)["config"]
    assert (config["steps"], config["lr"], config["batch_size"]) == (7, 1e-4, 4)
    assert (config["model"]["beta"], config["model"]["alpha_cpc"], config["model"]["mirror"]) == (2e-5, 1000, True)


@pytest.mark.parametrize(
    "saved",
    [
        YAML.encode("utf-8-sig"),
        YAML.encode("utf-16"),
        YAML.replace("\n", "\r\n").encode(),
        b"---\n# mine\nsteps: 007\nlr: .0001\nmodel.beta: 2.0E-5\nmodel.alpha-cpc: 10.\n",
    ],
)
def test_a_file_as_editors_save_it_reads_the_same(cli, data, tmp_path, saved):
    def read(content):
        (tmp_path / "run.yaml").write_bytes(content)
        return cli.json("train", "p2p-tiny", "--data", data, "--config", tmp_path / "run.yaml", "--dry-run")

    assert read(saved) == read(YAML.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  alpha_cpx: 1", "Did you mean model.alpha_cpc?"),
        ("beta: 1", "Did you mean model.beta?"),
        ("steps: 1\nsteps: 2", "line 2: steps is set twice"),
        ("model.beta: 1\nmodel: {beta: 2}", "model.beta is set twice"),
        ("model:\n\tbeta: 1", "line 2"),
        ("lr: 0,001", "lr is '0,001'"),
        ("lr: .nan", "finite"),
        ("steps: yes", "not a switch"),
        ("", "is empty"),
        ("- steps", "name: value"),
        ("steps: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("steps: 2024-13-45", "steps is '2024-13-45'"),
        ("steps: !!bool maybe", "does not fit its type"),
        ("steps: 0x_", "does not fit its type"),
        ("model: &m {beta: *m}", "holds itself"),
        pytest.param("steps: " + "[" * 5000, "levels deep", id="deep"),
        pytest.param(bomb("[{}]"), "aliases expand", id="aliases"),
        pytest.param(bomb("{{<<: [{}]}}"), "aliases expand", id="merges"),
    ],
)
def test_a_mistake_in_the_file_is_named(cli, data, tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    assert message in cli.refusal("train", "p2p-tiny", "--data", data, "--config", tmp_path / "run.yaml")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train p2p-smal --data DATA", "Did you mean p2p-small?"),
        ("train p2p-tiny --data DATA --model.alpha_cpx 1", "Did you mean --model.alpha-cpc?"),
        ("train p2p-tiny --data DATA --beta 1", "Did you mean --model.beta?"),
        ("train p2p-tiny --data DATA --steps many", "--steps"),
        ("train p2p-tiny --data DATA --model.p-skip 1.5", "model.p_skip is 1.5"),
        ("train p2p-tiny", "--data"),
        ("animate model -o out.mp4", "Give MODEL and STILL."),
        ("interpolate model in.mp4", "Give --output."),
        ("interpolate model in.mp4 extra -o out.mp4", "Did not expect extra."),
        ("interpolate model in.mp4 -o", "--output needs a value."),
        ("evaluate model --data DATA --clips some", "--clips takes INT; not some."),
        ("evaluate model --data DATA --split dev", "--split takes one of test, train, val; not dev."),
        ("train p2p-tiny --data other --data DATA", "--data is given more than once"),
        ("train p2p-tiny --data DATA --batch_size=2 --batch-size 3", "--batch-size is given more than once"),
        ("view model in.png -o a.mp4 --output b.mp4", "--output is given more than once"),
        ("train --data DATA", "Name a preset"),
        ("train p2p-tiny --data nowhere", "nowhere"),
        ("train p2p-tiny --data DATA --workers 5", "from 1 to 4"),
        ("train p2p-tiny --data DATA --name ../up", "letters"),
        ("train p2p-weizmann --data DATA", "18"),
        ("train p2p-human36m --data DATA", "skeleton"),
        ("sweep p2p-tiny --data DATA --trials 0", "--trials"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(cli, data, words, message):
    assert message in cli.refusal(*words.replace("DATA", data).split())


@pytest.mark.parametrize(
    ("variable", "form"), [("MLFLOW_TRACKING_URI", "http://me:hunter2@127.0.0.1:{}"), ("RAY_ADDRESS", "127.0.0.1:{}")]
)
def test_a_server_that_is_not_there_is_named(cli, data, monkeypatch, variable, form):
    monkeypatch.setenv(variable, form.format(*free_ports(1)))
    message = cli.refusal("train", "p2p-tiny", "--data", data)
    assert variable in message
    assert "hunter2" not in message


def test_wrong_credentials_for_the_checkpoints_are_named(cli, data, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "AWS_SECRET_ACCESS_KEY" in cli.refusal("train", "p2p-tiny", "--data", data, "--storage", s3)


def test_help_imports_nothing_heavy():
    program = f"""
import contextlib, sys
from frameloom.cli.common import emit, table
from frameloom.cli.main import main
for words in [[command] for command in {[*COMMANDS, *tasks(), "--help"]}] + [["train", "p2p-small"]]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
sys.exit(" ".join({{"torch", "ray", "mlflow", "av", "numpy"}} & sys.modules.keys()) or None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--model.alpha-cpc" in done.stdout


def test_bench_relates_supply_to_demand_for_each_stage(cli, data):
    result = cli.json("bench", "monkeynet-tiny", "--data", data, "--seconds", 0.05, "--batch-size", 2)
    first, second = result["stages"]
    assert (first["stage"], second["stage"]) == ("animator", "predictor")
    assert first["cores_per_trainer"] == pytest.approx(first["consumed"] / first["supplied"])
    assert first["megabytes_per_second"] == pytest.approx(first["consumed"] * 2 * 32 * 32 * 3 / 1e6)
    assert 3600 * result["hours"] == pytest.approx(16 * 2 / first["consumed"] + 4 * 4 / second["consumed"])
    assert 0.1 < result["peak_memory_gb"] < 100
    assert "too small" in cli.refusal("bench", "videoae-realestate10k", "--data", data)
