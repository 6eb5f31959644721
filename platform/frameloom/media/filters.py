"""Runs frames through FFmpeg filters."""

import threading
from collections.abc import Iterator, Sequence

import av
from av.filter import Graph


def layout(frame: av.VideoFrame) -> tuple[object, ...]:
    """What a chain is built for. Any of it can change in the middle of a video."""
    return (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range, frame.color_trc)


def is_deep(frame: av.VideoFrame) -> bool:
    return max(component.bits for component in frame.format.components) > 8


class Chain:
    """`filters`, such as `["hflip", "scale=64:64"]`, for frames of the layout of `like`."""

    def __init__(self, like: av.VideoFrame, filters: Sequence[str]) -> None:
        self._graph = Graph()
        self._graph.threads = 1
        source = (
            f"buffer=video_size={like.width}x{like.height}:pix_fmt={like.format.name}:pixel_aspect=1"
            f":time_base={like.time_base or 1}:colorspace={like.colorspace}:range={like.color_range}"
        )
        nodes = [self._graph.add(*text.split("=", 1)) for text in (source, *filters, "buffersink")]
        self._graph.link_nodes(*nodes).configure()
        self._source, self._sink = nodes[0], nodes[-1]

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        """For filters that answer each frame at once."""
        self._source.push(frame)
        result = self._sink.pull()
        assert isinstance(result, av.VideoFrame)
        return result

    def feed(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """For filters that look ahead. None ends the input."""
        self._source.push(frame)
        while True:
            try:
                result = self._sink.pull()
            except (av.BlockingIOError, av.EOFError):
                return
            assert isinstance(result, av.VideoFrame)
            yield result


class Chains(threading.local):
    """Applies any filters to any frame, and keeps the chains that it builds.

    Each thread has its own, since two threads in one of FFmpeg's graphs swap their frames or crash the process.
    """

    def __init__(self) -> None:
        self._chains: dict[tuple[object, ...], Chain] = {}

    def __call__(self, frame: av.VideoFrame, *filters: str) -> av.VideoFrame:
        key = (*layout(frame), *filters)
        if key not in self._chains:
            if len(self._chains) > 8:  # the size may change without end
                self._chains.clear()
            self._chains[key] = Chain(frame, filters)
        return self._chains[key](frame)
