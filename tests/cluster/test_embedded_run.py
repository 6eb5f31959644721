"""One run with no servers and no configuration, and all that it must leave behind."""

import ipaddress
import json
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from mlflow import MlflowClient

import frameloom
from frameloom.cli.main import main
from frameloom.datasets.synthetic import write_arrays
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run, run_json

# A network with nothing but loopback, where a regression can be seen but can reach nobody.
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def can_trace():
    return all(map(shutil.which, ("strace", "unshare"))) and subprocess.run([*PRIVATE_NETWORK, "true"]).returncode == 0


@pytest.fixture(scope="module")
def trained(private_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded") / "my runs #1"
    (folder / "user").mkdir(parents=True)
    dataset = write_arrays(folder / "data", gliding_squares())
    arguments = ["train", "p2p-tiny", "--data", "data", "--name", "first", "--workers", "2", "--model.alpha-cpc", "50"]
    environment = clean_environment("", HOME=str(folder / "user"))
    for name in ("FRAMELOOM_HOME", "AWS_EC2_METADATA_DISABLED", "PYTEST_CURRENT_TEST", "CI"):  # MLflow is quiet in CI
        environment.pop(name, None)
    tracer = ["strace", "-f", "-qq", "-yy", "--seccomp-bpf", "-e", "trace=connect,listen", "-o", "trace.txt"]
    done = run(
        [*(PRIVATE_NETWORK + tracer) * can_trace(), *FRAMELOOM, *arguments, "--profile", "--json"],
        cwd=folder,
        env=environment,
    )
    return SimpleNamespace(
        folder=folder, dataset=dataset, arguments=arguments, log=done.stderr, **json.loads(done.stdout)
    )


@pytest.fixture
def there(trained, monkeypatch):
    monkeypatch.chdir(trained.folder)
    monkeypatch.delenv("FRAMELOOM_HOME")
    from frameloom.tracking.connection import tracking_uri

    return MlflowClient(tracking_uri(), tracking_uri())


def test_it_listens_on_and_connects_to_loopback_only(trained):
    if not (trained.folder / "trace.txt").exists():
        pytest.skip("needs strace, and permission to make a network namespace")
    trace = (trained.folder / "trace.txt").read_text()
    # strace shows a socket that is bound but not yet listening by its address, or by a number where it cannot tell.
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([^\]]*)\]?:\d+\]>", trace)
    reached = re.findall(r'connect\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    assert len(listening) == len(re.findall(r"listen\(\d+<TCP", trace)) > 5
    assert len(reached) > 5
    assert {a for a in listening + reached if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback} == set()


def test_it_plants_nothing_in_the_users_home_or_folder(trained):
    assert list((trained.folder / "user").iterdir()) == []
    assert {path.name for path in trained.folder.iterdir()} - {"trace.txt"} == {"user", "data", ".frameloom"}


def test_its_log_is_its_own(trained):
    assert (trained.model, trained.step, trained.resumed_from) == ("models:/first/1", 20, 0)
    assert "step 20/20" in trained.log
    assert [line for line in trained.log.splitlines() if not line.startswith(("Training ", "step ", "Waiting "))] == []


def test_mlflow_holds_the_whole_story(trained, there):
    run = there.get_run(trained.run_id)
    assert run.info.status == "FINISHED"
    assert (run.data.params["model.alpha_cpc"], run.data.params["dataset"]) == ("50.0", trained.dataset.version)
    assert run.data.tags["frameloom.code_version"].startswith(frameloom.__version__)
    wanted = {"loss/kl", "loss/cpc", "val/score", "baseline/cross-fade/psnr", "clips_per_second", "data_wait_share"}
    assert wanted <= run.data.metrics.keys()
    assert [metric.step for metric in there.get_metric_history(trained.run_id, "loss/kl")] == list(range(1, 21))
    assert [file.path for file in there.list_artifacts(trained.run_id, "samples")] == ["samples/step-0000020.mp4"]
    assert "profile/steps-11-13.txt" in [file.path for file in there.list_artifacts(trained.run_id, "profile")]
    assert {"lr/main", "grad_norm/main", "memory/host_gb"} <= run.data.metrics.keys()
    with open(there.download_artifacts(trained.run_id, "config.yaml")) as file:
        assert yaml.safe_load(file)["model"]["alpha_cpc"] == 50
    assert there.get_model_version("first", "1").tags["weights_sha256"] == trained.weights_sha256


def test_its_checkpoint_is_the_model_that_it_registered(trained, there, cli):
    [row] = cli.json("runs")["runs"]
    assert [row[key] for key in ("name", "state", "step", "steps", "best_step")] == ["first", "finished", 20, 20, 20]
    of_run, registered = (cli.json("models", uri) for uri in ("run:first@best", trained.model))
    for key in "weights_sha256", "step", "run_id", "dataset", "preset", "validation", "sources", "config":
        assert of_run[key] == registered[key]


def test_the_same_command_returns_the_same_version_even_after_videos_were_added(trained, there, capsys):
    assert write_arrays(trained.folder / "data", gliding_squares(12)).version != trained.dataset.version
    assert main([*trained.arguments, "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert [again[key] for key in ("model", "run_id", "resumed_from")] == [trained.model, trained.run_id, 20]


def test_another_configuration_or_dataset_is_refused_with_the_differences(trained, there, tmp_path, capsys):
    other = write_arrays(tmp_path, gliding_squares(9))
    assert main(["train", "p2p-tiny", "--data", other.url, "--name", "first", "--seed", "3", "--steps", "10"]) == 2
    message = capsys.readouterr().err
    for difference in ("seed was 0, now 3", "alpha_cpc was 50.0, now 100.0", "steps was 20, now 10", other.version):
        assert difference in message


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("models:/frist/latest", "Did you mean first?"),
        ("models:/first/9", "latest version is models:/first/"),
        ("models:/first@champion", "There is no models:/first@champion"),
        ("models:/first", "names no version"),
        ("first", "is no model"),
    ],
)
def test_a_wrong_model_name_is_explained(there, uri, message, capsys):
    assert main(["generate", uri, "a.png", "b.png", "-o", "out.mp4"]) == 2
    assert message in capsys.readouterr().err


def test_more_steps_on_other_workers_extend_the_same_run(trained, there):
    arguments = [*trained.arguments, "--steps", "26"]
    arguments[arguments.index("--workers") + 1] = "1"
    longer = run_json([*FRAMELOOM, *arguments], env=clean_environment(trained.folder / ".frameloom"))
    assert [longer[key] for key in ("model", "run_id", "resumed_from", "step")] == [
        "models:/first/2",
        trained.run_id,
        20,
        26,
    ]
    assert [metric.step for metric in there.get_metric_history(trained.run_id, "loss/kl")] == list(range(1, 27))
