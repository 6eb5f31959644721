"""The loaders that `loader.py` sets against Frameloom's, each tuned as far as it goes."""

import bisect
import functools
import io
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.fs
import simplejpeg
from av.video.reformatter import VideoReformatter

SEGMENT_FRAMES = 32
BATCH = 16
RATE = 25


@dataclass(frozen=True)
class Shape:
    name: str
    stored: tuple[int, int]
    side: int
    length: int
    stride: int | None
    """None: frames from anywhere."""

    def draw(self, frames: int) -> tuple[list[int], int]:
        """Which frames, and the crop's left edge."""
        left = random.randrange(0, self.stored[0] - self.side + 1, 2)
        if self.stride is None:
            return sorted(random.randrange(frames) for _ in range(self.length)), left
        start = random.randrange(frames - (self.length - 1) * self.stride)
        return list(range(start, start + self.length * self.stride, self.stride)), left

    def empty(self, *before: int) -> np.ndarray:
        return np.empty((*before, self.length, self.side, self.side, 3), np.uint8)


SHAPES = (
    Shape("seq64", (64, 64), 64, 20, 1),
    Shape("pair", (256, 256), 256, 2, None),
    Shape("triplet", (448, 256), 256, 3, 1),
    Shape("stride6", (256, 256), 256, 6, 3),
)
_reformatter = VideoReformatter()


def _put(frame: av.VideoFrame, shape: Shape, left: int, out: np.ndarray) -> None:
    if (frame.width, frame.height) == shape.stored and frame.width > shape.side:  # crop before the colour conversion
        planes = [np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size) for plane in frame.planes]
        parts = [p[:, left // k : (left + shape.side) // k] for p, k in zip(planes, (1, 2, 2), strict=True)]
        flat = np.concatenate([part.reshape(-1) for part in parts]).reshape(-1, shape.side)
        frame = av.VideoFrame.from_numpy_buffer(flat, format="yuv420p")
        out[:] = _reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
    else:
        rgb = _reformatter.reformat(frame, *shape.stored, format="rgb24", threads=1).to_ndarray()
        out[:] = rgb[:, left : left + shape.side]


# Decoders of whole files. Each gives the frames `wanted` of `path`.


@functools.cache
def _timestamps(path: str) -> tuple[list[int], list[int]]:
    """Of every frame, and of the key frames. Worked out once, outside the measurement."""
    with av.open(path) as container:
        packets = [p for p in container.demux(video=0) if p.size]
    return sorted(p.pts for p in packets), sorted(p.pts for p in packets if p.is_keyframe)


def with_pyav(path: str, wanted: list[int], left: int, shape: Shape, out: np.ndarray) -> None:
    """Seeks past what it can, and skips the unwanted frames that no other refers to."""
    stamps, keys = _timestamps(path)
    targets, done = [stamps[frame] for frame in wanted], 0

    def key_before(target: int) -> int:
        return keys[max(0, bisect.bisect_right(keys, targets[target]) - 1)]

    with av.open(path, options={"skip_frame": "all"}) as container:  # opening decodes nothing
        stream = container.streams.video[0]
        codec = stream.codec_context
        codec.thread_count, codec.options = 1, {}
        while done < len(targets):
            key = key_before(done)
            container.seek(key, stream=stream)
            for packet in container.demux(stream):
                codec.skip_frame = "DEFAULT" if packet.pts in targets else "NONREF"
                for frame in packet.decode():
                    while done < len(targets) and frame.pts >= targets[done]:
                        _put(frame, shape, left, out[done])
                        done += 1
                if done == len(targets) or key_before(done) > max(
                    key, stamps[-1] if packet.pts is None else packet.pts
                ):
                    break
            else:
                raise RuntimeError(f"{path} lacks a frame")


def with_opencv(path: str, wanted: list[int], left: int, shape: Shape, out: np.ndarray) -> None:
    import cv2

    cv2.setNumThreads(1)
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    capture.set(cv2.CAP_PROP_POS_FRAMES, at := wanted[0])
    for frame, place in zip(wanted, out, strict=True):
        for _ in range(at, frame + 1):
            capture.grab()
        at = frame + 1
        place[:] = cv2.cvtColor(
            cv2.resize(capture.retrieve()[1], shape.stored)[:, left : left + shape.side], cv2.COLOR_BGR2RGB
        )


def with_decord(path: str, wanted: list[int], left: int, shape: Shape, out: np.ndarray) -> None:
    import decord

    reader = decord.VideoReader(path, width=shape.stored[0], height=shape.stored[1], num_threads=1)
    out[:] = reader.get_batch(wanted).asnumpy()[:, :, left : left + shape.side]


def with_torchcodec(path: str, wanted: list[int], left: int, shape: Shape, out: np.ndarray) -> None:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    resize = [] if "resized" in path else [Resize(shape.stored[::-1])]
    decoder = VideoDecoder(
        path, dimension_order="NHWC", seek_mode="approximate", num_ffmpeg_threads=1, transforms=resize
    )
    out[:] = decoder.get_frames_at(wanted).data.numpy()[:, :, left : left + shape.side]


DECODERS = {"av": with_pyav, "cv2": with_opencv, "decord": with_decord, "torchcodec": with_torchcodec}

# Readers of tar samples. Each takes one clip from a segment, so that its shuffle is as good as Frameloom's.

Reader = Callable[[dict[str, Any], Shape, np.ndarray], None]


@functools.cache
def _h264(extradata: bytes) -> Any:
    codec = av.CodecContext.create("h264", "r")
    codec.extradata, codec.thread_count = extradata, 1
    return codec


def from_mp4(sample: dict[str, Any], shape: Shape, out: np.ndarray) -> None:
    """Bare packets into a decoder that is kept, and only from the key frame before each wanted frame."""
    wanted, left = shape.draw(SEGMENT_FRAMES)
    with av.open(io.BytesIO(sample["mp4"]), format="mp4", options={"skip_frame": "all"}) as container:
        stream = container.streams.video[0]
        codec, run, done = _h264(stream.codec_context.extradata), [], 0
        for number, packet in enumerate(container.demux(stream)):
            run = [packet] if packet.is_keyframe else [*run, packet]
            if number == wanted[done]:
                for each in run:
                    [frame] = codec.decode(each)
                run = []
                while done < len(wanted) and wanted[done] == number:
                    _put(frame, shape, left, out[done])
                    done += 1
                if done == len(wanted):
                    return


def from_frameloom(sample: dict[str, Any], shape: Shape, out: np.ndarray) -> None:
    about = json.loads(sample["json"])
    wanted, left = shape.draw(about["frames"])
    if "npy" in sample:
        frames = np.frombuffer(sample["npy"], np.uint8, offset=len(sample["npy"]) - about["frames"] * out[0].size)
        np.take(frames.reshape(-1, *out.shape[1:]), wanted, axis=0, out=out, mode="clip")
        return
    ends, data = np.cumsum(about["sizes"]).tolist(), memoryview(sample["mjpeg"])
    for frame, place in zip(wanted, out, strict=True):
        jpeg = data[ends[frame] - about["sizes"][frame] : ends[frame]]
        if shape.stored[0] == shape.side:
            simplejpeg.decode_jpeg(jpeg, buffer=place)
        else:
            place[:] = simplejpeg.decode_jpeg(jpeg)[:, left : left + shape.side]


@functools.cache
def _storage(url: str) -> tuple[Any, str]:
    return pyarrow.fs.FileSystem.from_uri(url)


def samples_of(url: str) -> Iterator[dict[str, Any]]:
    from webdataset import tariterators

    fs, path = _storage(url)
    with fs.open_input_file(path) as file:
        stream = io.BytesIO(file.read())
    return tariterators.group_by_keys(tariterators.tar_file_expander([{"url": url, "stream": stream}]))


def shard_to_batches(batch: dict[str, np.ndarray], shape: Shape, read: Reader, clips: int) -> pa.Table:
    """A hand-built Ray Data stage. Its batches travel as Frameloom's do: one Arrow row each, several to a block."""
    out = shape.empty(clips // BATCH, BATCH)
    for sample, place in zip(samples_of(str(batch["item"][0])), out.reshape(-1, *out.shape[2:]), strict=False):
        read(sample, shape, place)
    return pa.table({"batch": pa.FixedShapeTensorArray.from_numpy_ndarray(out)})


def rows_to_batches(rows: pa.Table, shape: Shape) -> pa.Table:
    """What follows `ray.data.read_webdataset`, fused into its task."""
    out = shape.empty(len(rows) // BATCH, BATCH)
    for data, place in zip(rows["mp4"], out.reshape(-1, *out.shape[2:]), strict=False):
        from_mp4({"mp4": data.as_py()}, shape, place)
    return pa.table({"batch": pa.FixedShapeTensorArray.from_numpy_ndarray(out)})
