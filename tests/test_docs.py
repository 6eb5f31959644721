"""The manual's commands, programs and links."""

import re
import shlex
import shutil
import sys

import numpy as np
import pytest

from frameloom.cli import common, main
from frameloom.media.writer import write_clip, write_image
from frameloom.models.catalog import tasks
from services import ROOT
from support.commands import FRAMELOOM, clean_environment, gliding_squares, run

FIRST = ("your-videos", "training", "sweeps", "p2p", "bmbc", "monkeynet", "videoae", "registry")
PAGES = list(
    dict.fromkeys([ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in FIRST), *ROOT.glob("docs/*.md")])
)
NOT_FROM_THE_START = re.compile(r"^## (Measured|With Docker)|^##+ Published results", re.MULTILINE)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    """As arguments of `frameloom`, and whether they are written as a job."""
    for line in "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines():
        if found := re.match(r"\s*(?:frameloom |ray job submit .*?-- python jobs/(\w+)\.py)(.*)", line):
            yield [*filter(None, [found[1]]), *shlex.split(found[2], comments=True)], bool(found[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_files_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (
            anchor
        )
    for path in re.findall(r"\b(?:benchmarks|examples|infra|jobs|shards|tests)/[\w/.-]+\.(?:py|yaml|txt)\b", text):
        assert (ROOT / path).exists(), path


def test_the_architecture_names_every_package_and_only_what_exists():
    package, text = ROOT / "platform/frameloom", (ROOT / "docs/architecture.md").read_text()
    paths = set(re.findall(r"`([\w/]+(?:\.py|/))`", text))
    assert paths >= {f"{file.parent.name}/" for file in package.glob("*/__init__.py")}
    assert [path for path in paths if not ((package / path).exists() or (ROOT / path).exists())] == []
    for name, path in re.findall(r"`(?:\w+\.)?(\w+)` (?:in |of |\()`([\w/]+\.py)`", text):
        assert re.search(rf"\b(def|class) {name}\b", (package / path).read_text()), name
    assert not (ROOT / "platform/__init__.py").exists()


class Parsed(Exception):
    pass


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_gets_past_its_parser(page, monkeypatch):
    cli = common.tyro.cli

    def only_parse(*arguments, **options):
        parsed = cli(*arguments, **options)
        if options.get("return_unknown_args"):  # the command was refused, and this is to find out why
            return parsed
        raise Parsed

    monkeypatch.setattr(common.tyro, "cli", only_parse)
    for words, _ in commands(page.read_text()):
        if "--config" in words or {"nextframe-tiny", "extend"} & {*words}:  # these need what an earlier command makes
            continue
        with pytest.raises(Parsed):
            main.main(words)


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_the_manual_runs_from_start_to_end(tmp_path):
    """With the tiny presets, and without what needs a bucket, a published dataset, a server or a GPU."""
    rng, clips = np.random.default_rng(0), gliding_squares()
    for name, clip in clips.items():
        write_clip(str(tmp_path / f"footage/{name}.mp4"), clip, 25)
    write_clip(str(tmp_path / "in.mp4"), clips["clip0"], 25)
    shutil.copy(tmp_path / "in.mp4", tmp_path / "driver.mp4")
    for name in ("a", "b", "still"):
        write_image(tmp_path / f"{name}.png", clips["clip1"][rng.integers(16)])
    environment = clean_environment(tmp_path / ".frameloom", MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    there, ran = {"cwd": tmp_path, "env": environment, "timeout": 600}, set()
    for page in PAGES:
        text = NOT_FROM_THE_START.split(page.read_text())[0]
        for words, is_job in commands(text):
            line = " ".join(words).replace("~/", "")
            # Only the small preset has the shipped network.
            line = f"{line} --steps 4" if "--init-from builtin:" in line else line.replace("-small", "-tiny")
            if not (is_job or re.search(r"s3://|--recipe|^serve|^extend|nextframe|authors|320x192|^data erase", line)):
                line += " --yes" * line.startswith("data prune")
                run([*FRAMELOOM, *re.sub(r"--(steps|trials) \d+", r"--\1 4", line).split()], **there)
                ran.add(words[0])
        for program in blocks(text, "python"):
            tracking = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/.frameloom/mlflow.db"}
            run([sys.executable, "-c", program], **there | {"env": environment | tracking})
    assert ran >= {*main.COMMANDS, *tasks()} - {"serve", "demo", "doctor", "import"}
