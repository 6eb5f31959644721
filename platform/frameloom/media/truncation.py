"""Tells a cut file from a whole one by its container's own lengths.

Demuxers end quietly where a file does, and declared frame counts are often wrong in whole files, so neither can tell.
"""

import struct
from collections.abc import Callable
from typing import BinaryIO

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = 0x18538067
_MATROSKA_PARTS = {0x1F43B675, 0xA3, 0xA0, 0x1C53BB6B}  # cluster, simple block, block group, cues

Read = Callable[[int, int], bytes]


def is_truncated(file: BinaryIO, size: int) -> bool:
    """False also where the format cannot tell. The file's position is left anywhere."""

    def read(at: int, count: int) -> bytes:
        file.seek(max(at, 0))
        return file.read(count)

    head = read(0, 1024)
    if head[4:8] in (b"ftyp", b"styp", b"moov", b"mdat", b"wide", b"free"):
        return _mp4(read, size)
    for magic, check in (
        (b"\x1aE\xdf\xa3", _matroska),
        (b"RIFF", _riff),
        (b"GIF8", _gif),
        (b"FLV", _flv),
        (b"OggS", _ogg),
        (b"0&\xb2u", _asf),
        (b"\x00\x00\x01\xba", _program_stream),
        (b"\x06\x0e\x2b\x34", _mxf),
        (b"DKIF", _ivf),
    ):
        if head.startswith(magic):
            return check(read, size)
    for packet, sync in ((188, 0), (192, 4), (204, 0)):  # transport streams: plain, camcorder, with error correction
        if head[sync::packet][:3] == b"GGG":
            return size % packet != 0
    return False


def _mp4(read: Read, size: int) -> bool:
    at, kind, has_fragments = 0, b"", False
    while at + 8 <= size:
        head = read(at, 16).ljust(16, b"\xff")
        length, kind, long_length = struct.unpack(">I4sQ", head)
        length = long_length if length == 1 else length
        if length < 8:  # 0 means "to the end"
            return False
        at += length
        has_fragments |= kind == b"moof"
        if at > size:
            # A plain file's mdat may overstate its length, so there the index decides. Anything else is a trailer.
            return kind in (b"moov", b"moof") or (kind == b"mdat" and has_fragments)
    return kind == b"moof"


def _matroska(read: Read, size: int) -> bool:
    at = 0
    while at < size:
        head = read(at, 12).ljust(12, b"\x80")
        id_bytes = 9 - head[0].bit_length()
        if id_bytes > 4 or (length_bytes := 9 - head[id_bytes].bit_length()) > 8:
            return False
        kind, unknown = int.from_bytes(head[:id_bytes]), (1 << 7 * length_bytes) - 1
        length = int.from_bytes(head[id_bytes : id_bytes + length_bytes]) & unknown
        at += id_bytes + length_bytes
        if length == unknown:  # a live recording: its children follow
            continue
        at += length
        if kind == _MATROSKA_SEGMENT and length:
            return at > size
        if at > size:
            return kind in _MATROSKA_PARTS
    return False


def _riff(read: Read, size: int) -> bool:
    at = 0
    while len(head := read(at, 8)) == 8 and head[:4] == b"RIFF":
        length = int.from_bytes(head[4:], "little")
        if length == 0xFFFFFFFF:  # written to a pipe
            return False
        if at + 8 + length > size:
            return True
        at += 8 + length + length % 2
    return False


def _gif(read: Read, size: int) -> bool:
    def palette(flags: bytes) -> int:
        return 3 << (flags[0] & 7) + 1 if flags and flags[0] & 0x80 else 0

    at = 13 + palette(read(10, 1))
    while (kind := read(at, 1)) in (b"!", b","):
        at += 2 if kind == b"!" else 11 + palette(read(at + 9, 1))
        while (length := read(at, 1)) != b"\0":
            if not length:
                return True
            at += 1 + length[0]
        at += 1
    return not kind  # a whole file has a trailer


def _flv(read: Read, size: int) -> bool:
    at = 13
    while len(head := read(at, 4)) == 4 and head[0] & 0x1F in (8, 9, 18):
        at += 11 + int.from_bytes(head[1:]) + 4
    return at - 4 > size or 0 < len(head) < 4


def _ogg(read: Read, size: int) -> bool:
    at, ended = 0, False
    while len(head := read(at, 27)) == 27 and head[:4] == b"OggS":
        at += 27 + head[26] + sum(read(at + 27, head[26]))
        ended = bool(head[5] & 4)
    return at > size or not ended


def _asf(read: Read, size: int) -> bool:
    head = read(0, 65536)
    at = head.find(_ASF_FILE_PROPERTIES)
    if at < 0 or at + 92 > len(head) or head[at + 88] & 1:  # a broadcast declares no size
        return False
    return int.from_bytes(head[at + 40 : at + 48], "little") > size


def _program_stream(read: Read, size: int) -> bool:
    tail = read(size - 65536, 65536)
    at = tail.rfind(b"\x00\x00\x01\xba")
    if at < 0 or at + 14 > len(tail):
        return False
    at += 14 + (tail[at + 13] & 7) if tail[at + 4] >> 6 == 1 else 12  # MPEG-2's pack header, or MPEG-1's
    while tail[at : at + 3] == b"\x00\x00\x01" and tail[at + 3 : at + 4] > b"\xba":
        at += 6 + int.from_bytes(tail[at + 4 : at + 6])
    return at > len(tail)


def _mxf(read: Read, size: int) -> bool:
    at = 0
    while len(head := read(at, 25)) > 16 and head[:4] == b"\x06\x0e\x2b\x34":
        more = head[16] & 0x7F if head[16] & 0x80 else 0
        at += 17 + more + (int.from_bytes(head[17 : 17 + more]) if more else head[16])
    return at > size


def _ivf(read: Read, size: int) -> bool:
    at = 32
    while at < size:
        at += 12 + int.from_bytes(read(at, 4), "little")
    return at > size
