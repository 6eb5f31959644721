"""What a file's name says: whether it is a video or a picture, and its place among a folder's frames."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".qt", ".mkv", ".webm", ".avi", ".divx", ".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg",
    ".m2v", ".vob", ".flv", ".f4v", ".wmv", ".asf", ".ogv", ".3gp", ".3g2", ".mxf", ".dv", ".gif", ".apng", ".y4m",
    ".mjpeg", ".mjpg", ".h264", ".264", ".h265", ".265", ".hevc", ".ivf", ".nut", ".rm", ".rmvb", ".m3u8", ".heic",
}  # fmt: skip
PICTURE_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pnm", ".tga", ".jp2",
}  # fmt: skip
# Frames that are refused by the name of their format.
UNSUPPORTED_SUFFIXES = {".exr", ".dpx", ".dng", ".jxl", ".heic"}
# Named, because some of Pillow's other readers start programs.
PICTURE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "TGA")
UNORDERED = (
    "the names of its pictures do not settle their order; "
    "give each video its own folder, and each frame one number, as in 0001.png"
)

_NUMBER = re.compile(r"([0-9]+)")
_VIDEO_WORDS = ("cam", "camera", "view", "clip", "video", "vid", "take", "scene", "seq", "episode", "channel")
_VIDEO_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_VIDEO_WORDS)})[-_ ]?$")
_FRAME_WORD = re.compile(r"(?<![a-z])(?:frame|f|t|step|im|img|image)[-_ ]?$")
_DATE = r"(?:19|20)\d\d(?:[-_.]\d\d[-_.]\d\d|[01]\d[0-3]\d)(?!\d)"
_TIME = "|".join(rf"\d\d?{first}\d\d?{second}\d+" for first, second in ("--", "__", "::", "hm"))
_YEAR_LAST = re.compile(
    r"(?<!\d)(?<!\d{4}[-_.])(?P<a>[0-3]\d)([-_.])(?P<b>[0-3]\d)\2(?P<year>(?:19|20)\d\d)(?!\d)", re.ASCII
)
_AM_PM = re.compile(r"(?<![0-9])([0-9]{1,2})((?:[-_.:][0-9]{2}){2})[-_\s]?([ap])m(?![a-z])")
# What counts as one number: a date or time, a video's number, or a signed number with its decimals.
_FIELD = re.compile(
    rf"((?:{_DATE}|{_TIME})(?:[-_.: thms]\d+)*"
    rf"|(?:{'|'.join(f'(?<={word})' for word in _VIDEO_WORDS)})\d+|(?:(?<![^_=])-)?\d+(?:\.\d+)*)",
    re.ASCII,
)


class Unordered(Exception):
    """The names allow several orders, or none."""


class _FrameName(NamedTuple):
    name: str
    texts: list[str]
    """What stands before each field, and after the last."""
    fields: list[str]


def suffix(name: str) -> str:
    """As `pathlib` has it, which would take most of the time of listing a large folder."""
    stem, _, ending = name.rstrip("/").rpartition("/")[2].rpartition(".")
    return f".{ending.lower()}" if stem and ending else ""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def in_order(name: str) -> tuple[tuple[str | int, ...], str]:
    """A sort key that puts 9 before 10."""
    return tuple(int(part) if odd % 2 else part for odd, part in enumerate(_NUMBER.split(name.casefold()))), name


def sequences(names: Iterable[str]) -> dict[str, list[str]]:
    """One folder's pictures as runs of frames, by pattern, such as `img_#` or `#_cam0`. Raises `Unordered`.

    Pictures that follow no pattern, such as a cover, are left out where there is a run, and otherwise are the run.
    """
    visible = sorted((name for name in names if not is_hidden(name)), key=in_order)
    pictures = [name for name in visible if suffix(name) in PICTURE_SUFFIXES]
    pictures = pictures or [name for name in visible if suffix(name) in UNSUPPORTED_SUFFIXES]
    groups = defaultdict(list)
    stems = _without_hashes(_year_first([_in_24_hours(_stem(name)) for name in pictures]))
    for name, stem in zip(pictures, stems, strict=True):
        parts = _FIELD.split(stem)
        groups["#".join(parts[::2]), len(parts)].append(_FrameName(name, parts[::2], parts[1::2]))

    strays = {frames[0].name for frames in groups.values() if len(frames) == 1 and frames[0].fields}
    numbered = [frame.name for frames in groups.values() for frame in frames if frame.fields]
    mostly_strays = 2 * len(strays) > len(numbered)
    # A counter with a caption, as in `7 a cat.png`, or with a remark on some frames, as in `7_key.png`.
    if strays and len(run := _by_leading_number(numbered)) > 1:
        patterns = sum(len(frames) > 1 and bool(frames[0].fields) for frames in groups.values())
        if mostly_strays or (patterns == 1 and _fill_gaps(strays, run)):
            return {"#": list(run)}

    runs: dict[str, list[str]] = {}
    for frames in groups.values():
        has_twins = len({_stem(frame.name) for frame in frames}) < len(frames)  # 1.jpg and 1.png are two runs
        for ending, alike in _grouped(frames, lambda frame: suffix(frame.name) * has_twins).items():  # noqa: B023
            runs |= {pattern + ending: run for pattern, run in _runs(alike).items() if len(run) > 1}
    if mostly_strays and len(strays) > 1:
        raise Unordered
    return runs or ({"*": pictures} if pictures else {})


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def _in_24_hours(stem: str) -> str:
    return _AM_PM.sub(lambda time: f"{int(time[1]) % 12 + 12 * (time[3] == 'p')}-{time[2][1:3]}-{time[2][4:]}", stem)


def _year_first(stems: list[str]) -> list[str]:
    """Dates such as 31-01-2024 and 01-31-2024, as 2024-01-31. Only all of them together show which is the month."""
    found = [_YEAR_LAST.search(stem) for stem in stems if re.search(r"\d\d[-_.]\d\d[-_.]\d", stem)]
    dates = {(int(date["year"]), int(date["a"]), int(date["b"])) for date in found if date}
    forms = [form for at, form in ((1, "{year}-{a}-{b}"), (2, "{year}-{b}-{a}")) if all(d[at] <= 12 for d in dates)]
    if not (all(found) and forms):
        return stems
    if len(forms) > 1 and sorted(dates) != sorted(dates, key=lambda date: (date[0], date[2], date[1])):
        raise Unordered
    return [_YEAR_LAST.sub(lambda date: forms[0].format_map(date.groupdict()), stem, count=1) for stem in stems]


def _without_hashes(stems: list[str]) -> list[str]:
    """A hash is known by its fellows: one alone may look like a number or a word."""
    split = [re.split(r"([\W_]+)", stem) for stem in stems]
    places = defaultdict(list)
    for words in split:
        for at, word in enumerate(words):
            if re.fullmatch("[0-9a-f]{4,}", word):
                places[at, len(word)].append(words)
    for (at, _), holders in places.items():
        values = {words[at] for words in holders}
        if 2 * len(values) > len(holders) and len({tuple(map(str.isdigit, value)) for value in values}) > 2:
            for words in holders:
                words[at] = "*"
    return ["".join(words) for words in split]


def _by_leading_number(names: list[str]) -> dict[str, Decimal]:
    """Each name's number, in order. Empty unless the names first differ in a whole number, which is another in each."""
    shared = os.path.commonprefix([_stem(name) for name in names])  # noqa: RUF071
    start = len(shared.rstrip("0123456789."))
    found = [re.match(r"\.?([0-9]+)(?![0-9a-z]|\.[0-9])", _stem(name)[start:]) for name in names]
    by_number = {int(match[1]): name for match, name in zip(found, names, strict=True) if match}
    return {by_number[number]: Decimal(number) for number in sorted(by_number)} if len(by_number) == len(names) else {}


def _fill_gaps(strays: set[str], run: dict[str, Decimal]) -> bool:
    """Whether each stands where the other frames lack one: 3_key among 1, 2 and 4, but not 12_thumb among 10 and 15."""
    first, *_, last = run
    steps, own_steps = _steps(list(run.values())), _steps([run[name] for name in run.keys() - strays])
    return not strays & {first, last} and (len(set(steps)) == 1 or min(steps) == min(own_steps))


def _grouped(frames: list[_FrameName], key: Callable[[_FrameName], str]) -> dict[str, list[_FrameName]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return groups


def _runs(frames: list[_FrameName], labels: Sequence[int] = ()) -> dict[str, list[str]]:
    """Frames of one pattern. The fields at `labels` tell videos apart, and stay in the pattern."""
    texts = frames[0].texts

    def pattern(frame: _FrameName, kept: Sequence[int]) -> str:
        return texts[0] + "".join((f if at in kept else "#") + texts[at + 1] for at, f in enumerate(frame.fields))

    def split(more: list[int]) -> dict[str, list[str]]:
        videos = _grouped(frames, lambda frame: pattern(frame, more)).values()
        return {name: run for video in videos for name, run in _runs(video, [*labels, *more]).items()}

    columns = dict(enumerate(zip(*(frame.fields for frame in frames), strict=True)))
    counts = {at: count for at, column in columns.items() if (count := len(set(column))) > 1}
    repeating = [at for at, count in counts.items() if count < len(frames)]
    named = [at for at in repeating if _VIDEO_WORD.search(texts[at])]
    if minutes := _clock_minutes(texts, {at: columns[at] for at in counts}):
        if named and min(_steps(minutes)) == 1 and min(minutes) % 60 <= 1:  # or cameras with sixty frames each
            raise Unordered
        return {pattern(frames[0], labels): [frames[at].name for at in _order([minutes], len(frames))]}
    if 0 < len(named) < len(counts):
        return split(named)
    widths = {at: max(map(len, columns[at])) for at in counts}
    is_unix_time = list(widths.values()) in ([10, 3], [10, 6], [10, 9])  # seconds, and their fraction
    # A grid, in which only the last number can be trusted to count frames.
    if len(repeating) == len(counts) > 1 and not is_unix_time:
        *earlier, last = counts
        if _FRAME_WORD.search(texts[last]):
            return split(earlier)
        if any(counts[at] > counts[last] or widths[at] > widths[last] for at in earlier):
            raise Unordered
        if all(texts[at][-1:].isalpha() for at in earlier):
            return split(earlier)
    order = _order([_values(columns[at]) for at in counts], len(frames))
    return {pattern(frames[0], labels): [frames[at].name for at in order]}


def _clock_minutes(texts: list[str], columns: dict[int, Sequence[str]]) -> list[Decimal]:
    """The minutes since midnight, if the fields that vary are as in `cam_09-40`, and an hour runs on into the next."""
    at = min(columns, default=0)
    if list(columns) != [at, at + 1] or texts[at][-1:].isalpha() or texts[at + 1] not in ("-", "_", ":", "h"):
        return []
    times = list(zip(*columns.values(), strict=True))
    if not all(re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d", ":".join(time)) for time in times):
        return []
    minutes = [60 * Decimal(hour) + Decimal(minute) for hour, minute in times]
    across_hours = min(b - a for a, b in itertools.pairwise(sorted(minutes)) if a // 60 != b // 60)
    return minutes if across_hours <= 2 * min(_steps(minutes)) else []


def _order(columns: list[list[Decimal]], count: int) -> list[int]:
    """By the numbers from left to right. If one of them runs against that order, by the one that counts steadily."""
    rows = [tuple(column[at] for column in columns) for at in range(count)]
    if len(set(rows)) < count:  # 1.png and 01.png
        raise Unordered
    plain = sorted(range(count), key=rows.__getitem__)
    orders = [(column, sorted(plain, key=column.__getitem__)) for column in columns]
    if all(order == plain for column, order in orders if len(set(column)) == count):
        return plain
    counters = [order for column, order in orders if set(_steps(column)) == {1}]
    counters = counters or [order for column, order in orders if _is_steady(column)]
    if not counters or any(order != counters[0] for order in counters):
        raise Unordered
    return counters[0]


def _values(column: Sequence[str]) -> list[Decimal]:
    """Numbers that sort as the fields do. The 85 in 1.85 may be decimals, which precede 1.9, or a count."""
    signed = not all(field.startswith("-") for field in column)  # or else it is a dash
    width = max(len(part) for field in column for part in _NUMBER.findall(field))

    def value(field: str, pad_last: Callable[[str, int, str], str]) -> Decimal:
        whole, *rest = _NUMBER.findall(field)
        digits = [part.zfill(width) for part in rest[:-1]] + [pad_last(part, width, "0") for part in rest[-1:]]
        return Decimal(f"{'-' * (signed and field[0] == '-')}{whole}.{''.join(digits)}0")

    counted = [value(field, str.rjust) for field in column]
    if not (lasts := [match[1] for field in column if (match := re.search(r"\.([0-9]+)$", field))]):
        return counted
    decimal = [value(field, str.ljust if "." in field else str.rjust) for field in column]
    ranks = [sorted(range(len(column)), key=values.__getitem__) for values in (decimal, counted)]
    # Counts of varying width have no leading zeros, and such decimals have no trailing ones.
    if ranks[0] == ranks[1] or any(re.fullmatch("0.*[1-9]", last) for last in lasts):
        return decimal
    if any(re.fullmatch("[1-9].*0", last) for last in lasts):
        return counted
    steady = [values for values in (decimal, counted) if _is_steady(values)]
    if len(steady) != 1:
        raise Unordered
    return steady[0]


def _steps(values: list[Decimal]) -> list[Decimal]:
    return [b - a for a, b in itertools.pairwise(sorted(set(values)))]


def _is_steady(values: list[Decimal]) -> bool:
    """Even steps, but for jitter or a dropped frame."""
    steps = _steps(values)
    return bool(steps) and max(steps) <= 2 * min(steps)
