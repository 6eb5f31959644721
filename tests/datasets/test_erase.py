import errno
import io
import json
import random
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from frameloom.cli.main import main
from frameloom.clips.spec import ClipSpec
from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.fetch import Damaged, cache_folder
from frameloom.datasets.ingest import census
from frameloom.datasets.ingest.erase import erase, near_copies, plan_erasure
from frameloom.datasets.ingest.prune import plan_pruning, prune
from frameloom.datasets.ingest.receipts import load_results
from frameloom.datasets.ingest.selection import Conditions, select
from frameloom.datasets.manifest import versions
from frameloom.errors import UserError
from frameloom.models import catalog
from frameloom.runs.record import RunRecord, folder_of, version_in_use, write_record
from frameloom.storage import lease
from frameloom.storage.files import open_url
from support.footage import save_clip, scene
from support.registered import register
from support.stored import every_version, files, footage, holding, in_tars, put, restore, shard, video

SECRET, COPY, MIRROR = "a-secret.npy", "renamed.npy", "mirror.npy"
SPEC = ClipSpec(length=4, size=(16, 16))


@pytest.fixture(scope="module")
def history(private_home, tmp_path_factory):
    """Three versions. The secret is in the first, under another name in the second, and gone from the third."""
    source, url = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("dataset")
    for seed in range(1, 9):
        put(source, f"{seed}.npy", video(seed), f"caption {seed}")
    put(source, SECRET, video(0), "a private caption")
    put(source, MIRROR, video(0)[:, :, ::-1])
    (source / SECRET).with_suffix(".json").write_text("not JSON")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(census, "FEWEST_SOURCES", 0)
        made = [shard(source, url).dataset.version]
        (source / SECRET).rename(source / COPY)
        made.append(shard(source, url).dataset.version)
        (source / COPY).unlink()
        put(source, "9.npy", video(9))
        made.append(shard(source, url).dataset.version)
    [stored] = [each for job in load_results(str(url)) for each in job.sources if each.name == SECRET]
    orphan = next(path for path in (url / "shards").iterdir() if b"a private caption" in path.read_bytes())
    shutil.copy(orphan, url / "shards" / f"{'0' * 20}.tar")
    traces = [video(0)[5].tobytes(), b"private", b"a-secret", b"renamed", stored.digest.encode(), stored.marks.encode()]
    assert all(holding(url, [trace]) for trace in traces)
    return SimpleNamespace(source=source, files=files(url), versions=made, footage=every_version(url), traces=traces)


@pytest.fixture
def url(history, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMELOOM_HOME", str(tmp_path / "home"))
    return restore(history.files, tmp_path / "dataset")


@pytest.fixture
def source(history, tmp_path):
    return shutil.copytree(history.source, tmp_path / "source")


def others(footage):
    return {name: own for name, own in footage.items() if name not in (SECRET, COPY)}


def assert_erased(url, history):
    assert not holding(url, history.traces)
    left = every_version(url)
    assert all(others(each) in left.values() for each in history.footage.values())
    assert all(each in map(others, history.footage.values()) for each in left.values())
    assert footage(open_dataset(url)) == history.footage[history.versions[-1]]


def test_a_removed_video_is_not_in_the_next_versions_tars(history, url, source):
    for version in history.versions:
        assert in_tars(open_dataset(f"{url}@{version}")) == history.footage[version].keys()
    assert history.footage[history.versions[2]].items() >= others(history.footage[history.versions[0]]).items()
    (source / "2.npy").rename(source.parent / "2.npy")
    without = shard(source, url)
    assert not without.decoded and "2.npy" not in in_tars(without.dataset)
    stored = files(url)
    assert shard(source, url).dataset.version == without.dataset.version and files(url) == stored
    (source.parent / "2.npy").rename(source / "2.npy")
    back = shard(source, url)
    assert not back.decoded and footage(back.dataset) == history.footage[history.versions[2]]


def test_a_video_that_left_returns_to_its_split(history, url, source):
    before = history.footage[history.versions[-1]]
    [held_out] = [name for name, own in before.items() if own[0][0] == "test"]
    (source / held_out).rename(source.parent / held_out)
    put(source, "10.npy", video(10))
    assert footage(shard(source, url).dataset)["10.npy"][0][0] == "test"
    prune(plan_pruning(url, []), list)
    shutil.rmtree(f"{url}/receipts")
    shard(source, url)
    assert not holding(url, [b'"%s"' % held_out.encode()])
    (source.parent / held_out).rename(source / held_out)
    assert footage(shard(source, url).dataset)[held_out] == before[held_out]


def test_erase(history, url, source, cli, tmp_path):
    first = open_dataset(f"{url}@{history.versions[0]}")
    assert first.sources[-2].source == SECRET == first.sources[-1].group and first.sources[-1].splits == ("train",)
    model = catalog.presets()["p2p-tiny"].config.build()
    saw, _ = register("saw", model, first), register("did-not", model, open_dataset(url))
    record = unfinished_run("early", first)
    sheet = Path(cli.json("data", "show", first.pinned)["sheet"])

    result = cli.json("data", "erase", url, SECRET, "--yes")
    assert (result["copies"], result["near_duplicates"]) == ([COPY], [MIRROR])
    assert (result["models"], result["runs"], result["unchecked"]) == ([saw], ["early"], [])
    assert_erased(url, history)
    assert not sheet.exists() and open_dataset(url).version == history.versions[-1]  # which never held it
    with pytest.raises(UserError, match=f"data erase.*The rest of it is .*@{result['replaced'][first.version]}"):
        open_dataset(first.pinned)
    with pytest.raises(UserError, match="This run cannot go on"):
        version_in_use(open_dataset(url), url, record)

    stored = files(url)
    assert cli.json("data", "erase", url, SECRET, "--yes")["models"] == [saw] and files(url) == stored

    put(source, SECRET, video(0)[1:])
    put(source, "again.npy", video(0))
    with tarfile.open(source / "more.tar", "w") as tar:
        tar.add(source / "again.npy", "x.mp4")
    summary = shard(source, url)
    assert summary.erased == [SECRET, "again.npy", "more.tar"]
    assert footage(summary.dataset) == history.footage[history.versions[-1]]
    assert not holding(url, history.traces)


def test_erase_from_a_tar_of_videos(tmp_path):
    (tmp_path / "in").mkdir()
    with tarfile.open(tmp_path / "in/x.tar", "w") as tar:
        for seed in range(4):
            tar.add(save_clip(tmp_path / f"{seed}.mp4", scene(seed, 8, 32)), f"{seed}.mp4")
    before = footage(shard(tmp_path / "in", tmp_path / "d").dataset)
    erase(plan_erasure(tmp_path / "d", ["x.tar/1.mp4"]))
    del before["x.tar/1.mp4"]
    version = open_dataset(tmp_path / "d").version
    for decoded in (0, 1):
        summary = shard(tmp_path / "in", tmp_path / "d")
        assert (summary.decoded, summary.erased, summary.dataset.version) == (decoded, ["x.tar"], version)
        assert footage(summary.dataset) == before and not holding(tmp_path / "d", [b"1.mp4"])
        shutil.rmtree(tmp_path / "d/receipts")


def test_the_notes_of_a_merge_do_not_name_an_erased_video(tmp_path):
    for seed, name in enumerate(("one", "two")):
        put(tmp_path / f"{name}-source", "x.npy", video(seed))
        shard(tmp_path / f"{name}-source", tmp_path / name)
    merged = select([tmp_path / "one", tmp_path / "two"], tmp_path / "both", Conditions())
    assert any("one/x.npy" in note for note in merged.manifest.notes)
    erase(plan_erasure(merged.url, ["one/x.npy"]))
    assert in_tars(open_dataset(merged.url)) == {"two/x.npy"} and not holding(merged.url, [b"one/x.npy"])


def test_erase_from_a_dataset_of_the_first_release_until_nothing_is_left(tmp_path):
    url = shutil.copytree(Path(__file__).parent / "format1", tmp_path / "d")
    batch = open_dataset(url).clips(ClipSpec(length=2, size=(2, 2))).batch(5, 9, 3)
    erase(plan_erasure(url, ["jpeg"]))
    assert in_tars(open_dataset(url)) == {"raw"} and not holding(url, [b".mjpeg"])
    assert (open_dataset(url).clips(ClipSpec(length=2, size=(2, 2))).batch(5, 9, 3) == batch).all()
    erase(plan_erasure(url, ["raw"]))
    assert files(url).keys() == {"LATEST", "REMOVED"}
    with pytest.raises(UserError, match="data erase"):
        open_dataset(url)
    put(tmp_path / "in", "new.npy", video(1))
    assert shard(tmp_path / "in", url).dataset.manifest.videos == 1


def test_a_near_duplicate_from_another_version_is_named(history, url):
    assert near_copies(plan_erasure(url, ["9.npy"])) == []
    prune(plan_pruning(url, []), list)
    assert near_copies(plan_erasure(url, [SECRET])) == [MIRROR]


def test_erasing_from_the_latest_version_leaves_what_shard_would_make(history, url, source):
    erase(plan_erasure(url, ["5.npy", MIRROR]))
    left = {name: own for name, own in history.footage[history.versions[-1]].items() if name not in ("5.npy", MIRROR)}
    assert footage(latest := open_dataset(url)) == left and in_tars(latest) == left.keys()
    summary = shard(source, url)
    assert (summary.decoded, summary.erased, summary.dataset.version) == (0, ["5.npy", MIRROR], latest.version)


def test_a_reader_of_a_withdrawn_version_gives_the_same_batches_or_stops(history, s3, tmp_path, monkeypatch):
    restore(history.files, s3)
    pinned, (other_node, this_node) = f"{s3}@{history.versions[0]}", (str(tmp_path / name) for name in "ab")
    monkeypatch.setenv("FRAMELOOM_HOME", other_node)
    warm, cold = open_dataset(pinned).clips(SPEC), open_dataset(pinned).clips(SPEC)
    batch = warm.batch(0, 0, 200)
    monkeypatch.setenv("FRAMELOOM_HOME", this_node)
    footage(open_dataset(pinned))
    assert holding(this_node, history.traces)
    erase(plan_erasure(s3, [SECRET]))
    assert not holding(this_node, history.traces)
    with pytest.raises(Damaged, match="data erase"):
        cold.batch(0, 0, 200)

    monkeypatch.setenv("FRAMELOOM_HOME", other_node)
    assert (warm.batch(0, 0, 200) == batch).all() and holding(cache_folder(), history.traces)
    with pytest.raises(UserError, match="data erase"):
        open_dataset(pinned)
    assert footage(open_dataset(s3)) == history.footage[history.versions[-1]]
    assert not holding(cache_folder(), history.traces)


# Every change to a dataset follows a check of the lease, so a kill at each check is a kill between any two changes.
KILLER = """
import itertools, json, os, sys, threading
from frameloom.datasets.ingest.erase import erase, plan_erasure
from frameloom.datasets.ingest.prune import plan_pruning, prune
from frameloom.storage import s3
from frameloom.storage.lease import Lease
for line in sys.stdin:
    url, names, moment = json.loads(line)
    if not (child := os.fork()):
        real, checks = Lease.check, itertools.count()
        def check(self):
            if threading.current_thread() is threading.main_thread() and next(checks) == moment:
                os.kill(os.getpid(), 9)
            real(self)
        Lease.check = check
        erase(plan_erasure(url, names)) if names else prune(plan_pruning(url, []), list)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize(
    ("place", "seeds", "stride"),
    [
        ("folder", range(4), 12),
        ("bucket", range(1), 60),
        pytest.param("bucket", range(1, 3), 12, marks=pytest.mark.slow),
    ],
)
def test_a_kill_at_any_moment_loses_nothing_and_a_repeat_finishes(
    history, source, tmp_path, request, place, seeds, stride
):
    root = request.getfixturevalue("s3") if place == "bucket" else tmp_path
    before, names = [history.footage[version] for version in history.versions], [SECRET, "5.npy"]
    after = [{name: own for name, own in others(each).items() if name not in names} for each in before]
    with subprocess.Popen([sys.executable, "-c", KILLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killer:

        def is_killed(url, names, moment):
            killer.stdin.write(json.dumps([url, names, moment]).encode() + b"\n")
            killer.stdin.flush()
            status = int(killer.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            assert all(each in before + after for each in every_version(url).values())
            assert footage(open_dataset(url)) in (before[-1], after[-1])
            return status != 0

        for seed in seeds:
            draw, url = random.Random(seed), restore(history.files, f"{root}/{seed}")
            moment = draw.randrange(40)
            assert is_killed(url, names, moment)
            while is_killed(url, names, moment := moment + draw.randrange(1, stride)):
                if draw.random() < 0.3:
                    assert not shard(source, url).decoded
            assert not holding(url, [*history.traces, video(5)[0].tobytes()])
            assert all(each in every_version(url).values() for each in after)
            assert footage(open_dataset(url)) == after[-1]
            moment = 0
            while is_killed(url, [], moment := moment + draw.randrange(1, stride // 3)):
                pass
            assert len(versions(url)) == 1 and not plan_pruning(url, []).files


def test_a_request_to_delete_that_comes_late_hits_nothing(history, url, source):
    """As from a `prune` that was frozen, while the next `shard` made the dropped version again."""
    (source / "9.npy").unlink()
    before = footage(shard(source, url).dataset)
    put(source, "10.npy", video(10))
    shard(source, url)
    stored = files(url)
    prune(plan_pruning(url, []), list)
    deleted = stored.keys() - files(url).keys()
    (source / "10.npy").unlink()
    put(source, "9.npy", video(9))
    shard(source, url)
    (source / "9.npy").unlink()
    shard(source, url)
    assert deleted and not deleted & files(url).keys() and footage(open_dataset(url)) == before


def test_an_erase_that_was_superseded_changes_nothing(url, monkeypatch):
    plan, real = plan_erasure(url, [SECRET]), lease.Lease.check
    checks, left = iter(range(1000)), []

    def check(self):
        if sys._getframe(1).f_code.co_name == "write" and next(checks) == 2:
            Path(url, lease.FOLDER, str(self.number + 1)).write_bytes(lease.RELEASED)
            left.append(files(url))
        real(self)

    monkeypatch.setattr(lease.Lease, "check", check)
    with pytest.raises(lease.LeaseLost):
        erase(plan)
    assert [files(url)] == left


@pytest.mark.parametrize("part", ["receipts/", "manifests", "REMOVED"])
def test_what_cannot_be_read_is_not_taken_for_absent(url, monkeypatch, cli, part):
    stored, kind = files(url), type(open_url(url)[0])
    with monkeypatch.context() as patch:
        for method in ("ls", "cat_file"):

            def failing(self, path, real=getattr(kind, method), **options):  # noqa: B008
                if part in path:
                    raise OSError(errno.EIO, "Input/output error")
                return real(self, path, **options)

            patch.setattr(kind, method, failing)
        assert "Input/output error" in cli.refusal("data", "erase", url, SECRET, "--yes")
        assert "Input/output error" in cli.refusal("data", "prune", url, "--yes")
    assert files(url) == stored


def test_an_erase_that_may_not_delete_says_so(history, url, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="its bytes are still there"):
        patch.setattr(lease.Lease, "remove", lambda self, url: False)
        erase(plan_erasure(url, [SECRET]))
    erase(plan_erasure(url, [SECRET]))
    assert_erased(url, history)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("command", "said"), [(["erase", SECRET], MIRROR), (["prune"], "to be dropped for good (2)")])
def test_both_say_what_they_will_do_and_ask(history, url, monkeypatch, capsys, command, said):
    for typed, status in ((io.StringIO("y\n"), 2), (Terminal("\n"), 2), (Terminal(""), 2), (Terminal("y\n"), 0)):
        assert files(url) == history.files
        monkeypatch.setattr(sys, "stdin", typed)
        assert main(["data", command[0], url, *command[1:]]) == status
        assert said in capsys.readouterr().out
    assert history.versions[0] not in versions(url)


def test_mistakes(history, url, cli, tmp_path):
    assert "Did you mean 3.npy?" in cli.refusal("data", "erase", url, "1.npy", "videos/3.npy", "--yes")
    assert "Give" in cli.refusal("data", "erase", url, "--yes")
    assert "Leave off @" in cli.refusal("data", "erase", f"{url}@{history.versions[0]}", "1.npy", "--yes")
    assert "no dataset" in cli.refusal("data", "prune", history.source, "--yes")
    assert "has no version 123" in cli.refusal("data", "prune", url, "--keep", "123", "--yes")
    assert "no run or sweep in" in cli.refusal("data", "prune", url, "--storage", tmp_path / "misspelt", "--yes")
    assert files(url) == history.files


def unfinished_run(name, dataset, state="stopped", storage=None):
    settings = {"dataset": dataset.version, "steps": 10, "family": "absent"}
    record = RunRecord(settings, dataset.url)
    with lease.leased(folder_of("runs", name, storage), "") as held:
        write_record(held, record, state=state)
    return record


def test_prune(history, url, source, cli, tmp_path):
    first, second, latest = (open_dataset(f"{url}@{version}") for version in history.versions)
    unfinished_run("stopped", first, storage=tmp_path / "elsewhere")
    unfinished_run("done", second, "finished")
    result = cli.json("data", "prune", url, "--yes", "--storage", tmp_path / "elsewhere")
    assert result["dropped"] == [second.version] and not holding(f"{url}/shards", [b"renamed"])
    assert every_version(url) == {each.version: history.footage[each.version] for each in (first, latest)}
    assert not cli.json("data", "prune", url, "--keep", first.version)["files"]
    assert "dropped by" in cli.refusal("data", "verify", second.pinned)

    assert cli.json("data", "prune", url, "--yes")["kept"] == [latest.version]
    assert {path for path in files(url) if path.endswith(".tar")} == {each.tar.path for each in latest.manifest.shards}
    summary = shard(source, url)
    assert (summary.decoded, summary.dataset.version) == (0, latest.version)
    put(source, SECRET, video(0), "a private caption")
    assert footage(shard(source, url).dataset)[SECRET] == history.footage[first.version][SECRET]
