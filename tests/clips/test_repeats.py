import weakref
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frameloom.clips.footage import Footage, Frame
from frameloom.clips.repeats import exposures
from frameloom.clips.retiming import Retiming
from support.moving import pan, telecine

PAN = pan(100, 64, 96, step=3)


def found(pictures, rate=24, **options):
    footage = Footage(pictures)
    footage.assume(Fraction(rate))
    return list(exposures(footage, **options))


def held(pictures, **options):
    return [1 + picture.repeats for picture in found(pictures, **options)]


def shown(holds):
    return PAN[: len(holds)].repeat(holds, 0)


def compressed(pictures, crf=26):
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width, encoder.pix_fmt = *pictures.shape[1:3], "yuv420p"
    encoder.time_base, encoder.options = Fraction(1, 24), {"crf": str(crf), "preset": "veryfast", "threads": "1"}
    packets = [packet for rgb in pictures for packet in encoder.encode(av.VideoFrame.from_ndarray(rgb))]
    frames = [frame for packet in [*packets, *encoder.encode(), None] for frame in decoder.decode(packet)]
    return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])


def grainy(pictures):
    return (pictures + np.random.default_rng(0).normal(0, 6, (*pictures.shape[:3], 1))).clip(0, 255).astype(np.uint8)


def with_dot(pictures, places):
    pictures = pictures.copy()
    for picture, x in zip(pictures, places, strict=False):
        picture[10:14, x : x + 4] = 255
    return pictures


@pytest.mark.parametrize("spoil", [np.asarray, compressed, grainy])
@pytest.mark.parametrize("holds", [[2] * 8, [3] * 8, [2, 2, 3, 1, 1, 4, 2, 3, 3, 2], [1, 1, 1, 2] * 4])
def test_holds_are_found_under_noise(holds, spoil):
    assert held(spoil(shown([*holds, 1]))) == [*holds, 1]
    assert set(held(shown(holds), keep_repeats=True)) == {1}


@pytest.mark.parametrize("spoil", [np.asarray, compressed, grainy])
@pytest.mark.parametrize(
    "pictures",
    [
        shown([24]),
        shown([1] * 8 + [2] + [1] * 8 + [3] + [1] * 8),
        shown([6] * 5),
        np.stack([PAN[0] * (1 - t) + np.roll(PAN[0], 1, 1) * t for t in np.linspace(0, 1, 24)]).astype(np.uint8),
        with_dot(shown([24]), range(24)),
    ],
    ids=["still", "stumbles", "slides", "creeping", "tiny"],
)
def test_what_has_no_cadence_passes_untouched(pictures, spoil):
    pictures = list(spoil(pictures))
    after = found(pictures)
    assert all(now.frame.picture is before for now, before in zip(after, pictures, strict=True))
    assert [now.frame.start * 24 for now in after] == list(range(len(pictures)))


def test_a_small_thing_that_moves_in_every_frame_keeps_them_all():
    large = np.zeros((24, 128, 192, 3), np.uint8)
    for number, picture in enumerate(large):
        picture[64:, : 20 + 12 * (number // 2)] = 255
    assert held(large) == [2] * 11 + [1, 1]
    assert set(held(with_dot(large, range(0, 48, 2)))) == {1}


def test_a_pause_stays_and_an_animators_timing_too():
    pictures = found(shown([2, 2, 2, 12, 3, 3, 2, 2, 1]))
    assert [now.frame.start * 24 for now in pictures] == [0, 2, 4, *range(6, 18), 18, 21, 24, 26, 28]


@pytest.mark.parametrize(
    ("source", "rate"), [(24, 30), (25, 30), (24, 60), (25, 60), (12, 30), (20, 30), (15, 24), (50, 60)]
)
@pytest.mark.parametrize("skipped", [0, 1, 3])
def test_a_change_of_rate_is_undone(source, rate, skipped):
    pictures = found(PAN[np.arange(skipped, 25 * rate // source) * source // rate], rate)
    assert {now.frame.end - now.frame.start for now in pictures[2:-8]} == {Fraction(1, source)}
    assert all(abs(now.frame.start - now.edges[1]) <= Fraction(2, rate) for now in pictures)


@pytest.mark.parametrize("first_field", [0, 1])
def test_telecine_gives_the_film_back(first_field):
    pictures = found(telecine(PAN[:17], first_field), 30)
    assert np.array_equal([now.frame.picture for now in pictures], PAN[:17])
    assert [now.frame.start * 24 for now in pictures[:-1]] == list(range(16))


def test_thin_lines_that_hop_between_fields_are_no_telecine():
    pictures = np.zeros((20, 64, 96, 3), np.uint8)
    for picture, row in zip(pictures, np.cumsum([2, 1, 2, 1, 1] * 4), strict=True):
        picture[row] = 255
    assert np.array_equal([now.frame.picture for now in found(pictures)], pictures)


@settings(max_examples=25, derandomize=True)
@given(
    st.lists(st.tuples(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(1, 4)), min_size=1, max_size=4),
    st.sampled_from([Retiming(Fraction(25), 3), Retiming(Fraction(25), fps=Fraction(60), slow=Fraction(3, 2))]),
    st.sets(st.integers(0, 40), max_size=4),
)
def test_the_outputs_clock_is_the_same_with_repeats_or_without(cycles, retiming, long_frames):
    pictures = shown([hold for cycle, times in cycles for hold in cycle * times])
    edges = np.cumsum([Fraction(0), *(Fraction(1 + (i in long_frames), 25) for i in range(len(pictures)))])
    frames = [Frame(picture, *times) for picture, times in zip(pictures, pairwise(edges), strict=True)]
    after = list(exposures(frames))
    assert all(now.frame.start < now.frame.end for now in after)
    slots = [slot for now in after for slot in retiming.slots(now.frame.start, now.frame.end, now.edges)]
    plain = [slot for frame in frames for slot in retiming.slots(frame.start, frame.end)]
    assert [(slot.start, slot.end) for slot in slots] == [(slot.start, slot.end) for slot in plain]


@pytest.mark.parametrize(("holds", "most"), [([1] * 100, 16), ([100], 20), ([2, 3] * 40, 32), ([1, 1, 1, 2] * 25, 32)])
def test_few_frames_are_held_in_memory(holds, most):
    made = []

    def pictures():
        for picture in shown(holds):
            made.append(weakref.ref(copy := picture.copy()))
            yield copy

    assert max(sum(one() is not None for one in made) for _ in exposures(Footage(pictures()))) <= most
