import hashlib
import random
import uuid
from datetime import datetime, timedelta

import pytest

from frameloom.media.names import Unordered, sequences
from frameloom.media.reader import Unusable, open_video
from support.footage import numbered, save_frames


def digest(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def clock(form, seconds):
    return lambda n: (datetime(2023, 12, 31, 23, 58, 50) + timedelta(seconds=seconds * n)).strftime(form)


# How programs name frame n.
SCHEMES = {
    "counter": str,
    "padded": "Shot2_{:04}".format,
    "outgrown padding": "img{:02}".format,
    "dotted": "shot010.{:04}".format,
    "dotted and unpadded": "v2.{}".format,
    "bracketed": "frame ({})".format,
    "dashed": "-{:03}".format,
    "signed": lambda n: f"f_{n - 20}",
    "every tenth": lambda n: f"{10 * n}_1920x1080",
    "seconds": lambda n: str(round(n * 0.05, 2)),
    "seconds in full": lambda n: f"t{n / 30}",
    "seconds without .0": lambda n: f"{n / 4:g}s",
    "epoch": lambda n: f"{1305031102 + n / 30:.6f}",
    "seconds and nanoseconds": lambda n: f"{1700000000 + n // 30}_{n % 30 * 33333333 + int(digest(n)[:3], 16):09}",
    "seconds and milliseconds": lambda n: f"{1700000000 + n // 10}_{n % 10 * 100:03}",
    "day first": clock("%d-%m-%Y_%H-%M-%S", 7200),
    "month first": clock("%m.%d.%Y %H.%M.%S", 7200),
    "hour like a year": clock("%Y_%m_%d_%H%M", 60 * 61),
    "am and pm": clock("Screenshot %Y-%m-%d at %-I.%M.%S\u202f%p", 1700),
    "date and time": clock("%Y-%m-%d_%H-%M-%S", 7),
    "time-lapse": clock("%Y%m%d_%H%M", 3600),
    "milliseconds": clock("IMG_%Y%m%d_%H%M%S_%f", 0.25),
    "time": lambda n: f"{n // 3600:02}h{n // 60 % 60:02}m{n % 60:02}s",
    "hour and minute": lambda n: f"cam_{n % 990 // 12:02}-{n % 990 % 12 * 5:02}",
    "date and counter": "20240105_{}".format,
    "counter and time": lambda n: f"{n}_{n / 8}",
    "counter and score": lambda n: f"{n:04}_loss{int(digest(n)[:6], 16) / 1e7:.7f}",
    "seed and counter": lambda n: f"seed{int(digest(n)[:8], 16)}_{n:04}",
    "counter and hash": lambda n: f"{n:04}_{digest(n)[:8]}",
    "counter and short hash": lambda n: f"run2_{n}_{digest(n)[:4]}",
    "hash and counter": lambda n: f"{digest(n)}-{n}",
    "counter and uuid": lambda n: f"{n}_{uuid.UUID(digest(n))}",
    "roboflow": lambda n: f"frame_{n:04}_jpg.rf.{digest(n)}",
    "counter and caption": lambda n: f"{n} " + " ".join("ghijklmnopqrstuv"[int(c, 16)] for c in digest(n)[: 4 + n % 3]),
}
# How they name frame n of video v.
SEVERAL = [
    "{n:04}_cam{v}",
    "cam{v}_{n}",
    "cam_{v:02}-{n:02}",
    "clip{v}.{n:03}",
    "walk{v}_{n:04}",
    "{v}_frame{n}",
    "{n}_view_{v}",
    "{n}_{side}",
]


def runs_of(stems, seed=0, clutter=()):
    names = [f"{stem}.png" for stem in stems] + list(clutter)
    random.Random(seed).shuffle(names)
    return sorted([name.removesuffix(".png") for name in run] for run in sequences(names).values())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_frames_come_back_whole_and_in_order(scheme):
    for seed in range(25):
        draw = random.Random(seed)
        first, count = draw.choice([0, 1, 7, 95, 990]), draw.choice([2, 3, 5, 12, 40, 130])
        if scheme == "signed":
            first, count = first % 20, count + 20
        stems = [SCHEMES[scheme](n) for n in range(first, first + count)]
        if count > 30 and seed % 2:
            del stems[draw.randrange(count - 1)]
        try:
            assert runs_of(stems, seed, ["cover.jpg", "._1.png", "notes.txt"] * (count > 3)) == [stems]
        except Unordered:
            assert count <= 3, stems  # so few names may fit two orders


@pytest.mark.parametrize("scheme", SEVERAL)
def test_videos_in_one_folder_are_told_apart(scheme):
    for seed in range(15):
        draw = random.Random(seed)
        videos = [
            [scheme.format(n=n, v=v, side=side) for n in range(draw.randint(4, 30))]
            for v, side in enumerate(["left", "right", "top"][: draw.randint(2, 3)])
        ]
        assert runs_of([stem for video in videos for stem in video], seed) == sorted(videos)


def test_patterns():
    assert sequences(["b.png", "a.png"]) == {"*": ["a.png", "b.png"]}
    assert sequences(["2.png", "1.jpg", "10.jpeg"]) == {"#": ["1.jpg", "2.png", "10.jpeg"]}
    assert set(sequences(["1.jpg", "1.png", "2.jpg", "2.png"])) == {"#.jpg", "#.png"}
    assert set(sequences(f"{n}_cam{v}.png" for n in (0, 1) for v in (0, 1))) == {"#_cam0", "#_cam1"}
    assert runs_of(["1", "2", "3_key", "4"]) == [["1", "2", "3_key", "4"]]
    assert runs_of(["1", "2", "2 copy", "3", "4_thumb"]) == [["1", "2", "3"]]
    assert runs_of(["0010", "0012_thumb", "0015"]) == [["0010", "0015"]]
    assert runs_of(["10", "15_key", "20", "25", "35"]) == [["10", "15_key", "20", "25", "35"]]


@pytest.mark.parametrize(
    "stems",
    [
        [f"{n:04}_{v}" for n in range(5) for v in range(2)],  # two cameras, or two frames a second
        [f"cam_{v:02}-{n:02}" for v in range(2) for n in range(60)],  # two cameras, or two hours
        ["1.5", "1.25"],
        ["01-02-2024", "02-01-2024", "03-01-2024"],
        ["1", "01", "2", "02"],
        ["1_3", "2_2", "3_1"],
        [digest(n) for n in range(20)],
        ["1", "2", "1 cat", "1 dog", "2 cow"],
    ],
)
def test_names_that_settle_no_order_are_refused(tmp_path, stems):
    for stem in stems:
        save_frames(tmp_path, numbered(1, 8, 8), f"{stem}.png")
    with pytest.raises(Unusable, match="do not settle their order"), open_video(tmp_path):
        pass
