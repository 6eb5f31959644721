"""Inputs, outputs and models as URLs, on a real S3 server."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from frameloom.api.settings import configure
from frameloom.datasets.ingest.split_rules import split_fields
from frameloom.errors import UserError
from frameloom.inference.files import fetched
from frameloom.media.writer import write_clip
from frameloom.storage import transfer
from frameloom.storage.files import list_folder, open_url, read_if_there


@pytest.fixture
def bucket(shelf, s3):
    fs, root = open_url(s3)
    np.savetxt("path.txt", [np.eye(3, 4).ravel()] * 2)
    for file in ("clip.mp4", "a64.png", "b64.png", "path.txt", *map(str, Path("clip64").iterdir())):
        fs.put_file(file, f"{root}/{file}")
    return s3


def test_each_command_gives_a_bucket_what_it_gives_a_disk(cli, bucket, tmp_path):
    for number, (family, words, ending) in enumerate(
        [
            ("bmbc", "interpolate MODEL @clip.mp4", ".mp4"),
            ("p2p", "generate MODEL @a64.png @b64.png --frames 3", ".gif"),
            ("monkeynet", "animate MODEL @a64.png @clip64", ".npy"),
            ("videoae", "view MODEL @a64.png --cameras @path.txt", "/"),
        ]
    ):
        model = cli.json("export", f"models:/{family}/1", f"{bucket}/{family}")["output"]
        there, here = f"{bucket}/{number}{ending}", f"file://{tmp_path}/{number}{ending}"
        assert cli.json(*words.replace("MODEL", model).replace("@", f"{bucket}/").split(), "-o", there)["frames"] > 1
        cli.json(*words.replace("MODEL", f"models:/{family}/1").replace("@", "").split(), "-o", here)
        assert list_folder(there) == list_folder(here)
        last = "000001.png" * (ending == "/")
        assert read_if_there(there + last) == Path(here.removeprefix("file://") + last).read_bytes()
    assert cli.json("models", model)["sources"] == cli.json("models", "models:/videoae/1")["sources"] != []
    assert "exists already" in cli.refusal("export", "builtin:bmbc", model)
    path = cli.json("view", model, f"{bucket}/clip.mp4", "--trajectory", f"{bucket}/seen.txt")
    assert read_if_there(path["plot"]).startswith(b"\x89PNG") and read_if_there(path["trajectory"]).count(b"\n") == 5


def test_reports_and_sheets_go_to_a_bucket(cli, shelf, s3):
    cli.json("export", "models:/bmbc/1", f"{s3}/model")
    outputs = "--html", f"{s3}/r.html", "--picture", f"{s3}/p.png"
    cli.json("evaluate", f"{s3}/model", "--data", shelf.dataset.url, "--clips", 1, *outputs)
    assert cli.json("data", "show", shelf.dataset.url, "--sheet", f"{s3}/s.png")["sheet"] == f"{s3}/s.png"
    assert b"<html" in read_if_there(f"{s3}/r.html")
    assert [read_if_there(f"{s3}/{name}.png", 4) for name in "ps"] == [b"\x89PNG"] * 2


def test_settings_and_split_tables_come_from_a_bucket(s3):
    fs, root = open_url(s3)
    fs.pipe({f"{root}/own.yaml": b"steps: 7", f"{root}/split.csv": b"source,split\na.mp4,val"})
    assert configure("p2p-tiny", f"{s3}/own.yaml", {})[1].steps == 7
    assert split_fields(f"{s3}/split.csv")["splits"]["val"] == {"names": ["a.mp4"]}


def test_a_web_server_gives_inputs_and_models(cli, shelf, tmp_path):
    cli.json("export", "models:/bmbc/1", "on-the-web")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=shelf.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        web = f"http://127.0.0.1:{server.server_port}"
        result = cli.json("interpolate", f"{web}/on-the-web", f"{web}/clip.mp4", "-o", tmp_path / "out.mp4")
        server.shutdown()
    assert result["frames"] == 10
    assert "can only be read" in cli.refusal("interpolate", "clip.mp4", "-o", f"{web}/out.mp4")


def test_refusals_name_the_url_and_never_a_secret(cli, bucket, monkeypatch):
    before, other_spelling = list_folder(bucket), bucket.replace("s3:", "s3a:")
    for words, message in [
        (f"interpolate @clip.mp4 -o {other_spelling}/clip.mp4", "overwrite the input"),
        ("interpolate @clip64 -o @clip64/", "overwrite the input"),
        ("interpolate @clip64/000000.png -o @clip64/", "overwrite the input"),
        ("view @clip64 --trajectory @clip64/000000.txt", "overwrite the input"),
        ("interpolate clip.mp4 -o @", "holds other files"),
        ("interpolate @gone.mp4 -o @out.mp4", f"{bucket}/gone.mp4 does not exist"),
        ("interpolate @path.txt -o @out.mp4", f"Cannot use {bucket}/path.txt: not a video"),
        ("interpolate @clip64 clip.mp4 -o @out.mp4", f"{bucket}/clip64 is no model"),
        ("interpolate clip.mp4 -o s3://no-such-bucket/out.mp4", "bucket of s3://no-such-bucket/out.mp4 does not"),
    ]:
        assert message in cli.refusal(*words.replace("@", f"{bucket}/").split())
    for words in (
        "interpolate @a.mp4 -o out.mp4",
        "interpolate clip.mp4 -o @a.avi",
        "interpolate @model clip.mp4 -o out.mp4",
        "view clip.mp4 --trajectory @a.csv",
        "export builtin:bmbc @model.onnx",
        "evaluate builtin:bmbc --data data --html @a.pdf",
        "data show data --sheet @a.jpg",
    ):
        message = cli.refusal(*words.replace("@", "s3://me:hunter2@bucket/").split())
        assert "holds credentials" in message and "hunter2" not in message
    assert "hunter2" not in cli.refusal("interpolate", "a", "b", "s3://me:hunter2@bucket/c", "-o", "out.mp4")
    assert list_folder(bucket) == before
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    for words in ([f"{bucket}/clip.mp4", "-o", "out.mp4"], ["clip.mp4", "-o", f"{bucket}/out.mp4"]):
        message = cli.refusal("interpolate", *words)
        assert "was refused" in message and "hunter2" not in message


def test_a_folder_in_a_bucket_is_whole_or_marked_or_gone(shelf, s3, monkeypatch):
    write_clip(f"{s3}/out/", shelf.clip, 25)
    write_clip(f"{s3}/out/", shelf.clip[:2], 25)
    assert sorted(list_folder(f"{s3}/out")) == ["000000.png", "000001.png"]
    write, refusals = transfer.write_whole, []

    def breaking(fs, path, data):
        if not path.endswith("000003.png"):
            return write(fs, path, data)
        with pytest.raises(UserError) as refusal, fetched({"input": [f"{s3}/out"]}):
            pass
        refusals.append(str(refusal.value))
        raise OSError(5, "The line broke")

    monkeypatch.setattr(transfer, "write_whole", breaking)
    with pytest.raises(UserError, match="The line broke"):
        write_clip(f"{s3}/out/", shelf.clip, 25)
    assert "is not whole" in refusals[0] and not list_folder(f"{s3}/out")
