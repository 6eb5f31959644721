"""The splits of seeded collections are pinned: a change here moves videos in datasets that people already have."""

import base64
import hashlib
import json
import random

from frameloom.datasets.manifest import SamplePlace, StoredSource
from frameloom.datasets.splits.assignment import SplitHistory, decide_splits
from frameloom.datasets.splits.duplicates import MARK, STILL, WHOLE

RULES = [{"train": 1.0}] * 4 + [{"test": 1.0}, {"train": 8, "test": 2}]
EARLIER = [("train",)] * 4 + [("val",), ("test",), ("train", "val", "test"), ("val", "test")]


def video(draw, name, count):
    """Copies share their digest or their marks, and clips of one film their origin."""
    recording = draw.randrange(2 * count)
    marks = bytes([WHOLE if recording % 4 else STILL]) + random.Random(recording).randbytes(MARK.itemsize - 1)
    shots = [draw.choice([1, 5, 40, 41, 300]) for _ in range(draw.choice([1, 1, 3]))]
    origin = str(draw.randrange(3)) if draw.random() < 0.2 else ""
    return name, str(draw.randrange(4 * count)), base64.b64encode(marks).decode(), origin, shots


def decided(videos, removed, rules, earlier, inherited):
    def encoded(name, digest, marks, origin, shots):
        samples = [SamplePlace(0, 0, frames) for frames in shots]
        return StoredSource(name, "uint8", (8, 8), (8, 8), 25, len(shots), marks, "", digest, origin, samples)

    history = SplitHistory(earlier, [encoded(*each) for each in removed], inherited)
    decision = decide_splits([encoded(*each) for each in videos], rules, history)
    kept = [(record.source, record.parts, record.group) for record in decision.records if record.parts]
    return kept, sorted(decision.assigned.items()), decision.refused, decision.notes


def outcome(seed):
    draw = random.Random(seed)
    count, kind, age = draw.choice([1, 2, 3, 5, 12, 30]), draw.randrange(5), draw.choice([0, 0, 0.4, 0.9])
    videos = [video(draw, f"{at:02}.mp4", count) for at in range(count)]
    removed = [video(draw, f"old{at}.mp4", count) for at in range(draw.randrange(4) if age else 0)]
    rules = {each[0]: draw.choice(RULES + [{"val": 1.0}] * kind) for each in videos} if kind < 2 else None
    splits = [("train",), ("val",), ("train", "val")] if rules else EARLIER
    earlier = {each[:2]: draw.choice(splits) for each in videos + removed if each in removed or draw.random() < age}
    inherited = {each[:2]: draw.choice(splits) for each in videos if draw.random() < age / 4}
    return decided(videos, removed, rules, earlier, inherited)


def test_splits_stay_as_they_were():
    text = json.dumps([outcome(seed) for seed in range(300)])
    assert all(words in text for words in ("would join two", "split in time", "set aside", "more than one split"))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "7a1c07b4c6e07fae"
