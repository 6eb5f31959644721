"""Camera files, read into one convention: x right, y down, z forward, and intrinsics as fractions of the picture."""

import json
import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ...media.limits import Unusable


class Camera(NamedTuple):
    intrinsics: tuple[float, float, float, float]
    """fx, fy, cx, cy."""
    world_to_camera: list[list[float]]
    """3×4."""
    time: float | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """As a sample's JSON holds it."""
        return {"intrinsics": self.intrinsics, "world_to_camera": self.world_to_camera}

    def within(self, left: float, top: float, width: float, height: float) -> "Camera":
        """For a region that is given as fractions of the picture, and may be larger than it."""
        fx, fy, cx, cy = self.intrinsics
        return self._replace(intrinsics=(fx / width, fy / height, (cx - left) / width, (cy - top) / height))


def read_cameras(path: Path, frames: Sequence[str], size: tuple[int, int]) -> list[Camera]:
    """One for each of the files in `frames`, whose pictures have `size`."""
    stems, is_nerf = [PurePosixPath(frame).stem for frame in frames], path.suffix == ".json"
    its = f"its camera file {path.name}"
    try:
        text = path.read_text(encoding="utf-8-sig")
        cameras = _nerf(json.loads(text), PurePosixPath(frames[0]).parent.name, size) if is_nerf else _real_estate(text)
    except OSError as error:
        raise Unusable(path, f"{its} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Unusable(path, f"{its} is not UTF-8 text") from None
    except KeyError as error:
        raise Unusable(path, f"{its} lacks the field {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Unusable(path, f"{its} is damaged ({error})") from None
    keys = {stem: stem if is_nerf else stem.lstrip("0") for stem in stems}
    if unknown := [stem for stem in stems if keys[stem] not in cameras]:
        raise Unusable(path, f"{its} has no {'entry' if is_nerf else 'line'} for the frame {unknown[0]}")
    found = [cameras[keys[stem]] for stem in stems]
    if not all(np.isfinite([*each.intrinsics, *np.ravel(each.world_to_camera)]).all() for each in found):
        raise Unusable(path, f"{its} holds NaN or infinity")
    return found


def _real_estate(text: str) -> dict[str, Camera]:
    cameras = {}
    for line in text.strip().splitlines()[1:]:  # the first is the video's address
        if words := line.split():
            fx, fy, cx, cy, _, _, *matrix = map(float, words[1:])
            cameras[words[0].lstrip("0")] = Camera(
                (fx, fy, cx, cy), np.reshape(matrix, (3, 4)).tolist(), int(words[0]) / 1e6
            )
    return cameras


def _nerf(scene: dict, folder: str, size: tuple[int, int]) -> dict[str, Camera]:
    """A transforms.json holds camera-to-world matrices with y up and z backward."""
    cameras = {}
    for frame in scene["frames"]:
        file, known = PurePosixPath(frame["file_path"].replace("\\", "/")), scene | frame
        if file.parent.name not in (folder, ""):
            continue
        width, height = known.get("w", size[0]), known.get("h", size[1])
        fx = known.get("fl_x") or width / 2 / math.tan(known["camera_angle_x"] / 2)
        pixels = (fx, known.get("fl_y", fx), known.get("cx", width / 2), known.get("cy", height / 2))
        fx, fy, cx, cy = np.divide(pixels, [width, height, width, height]).tolist()
        to_world = np.array(frame["transform_matrix"], float) * [1, -1, -1, 1]
        cameras[file.stem] = Camera((fx, fy, cx, cy), np.linalg.inv(to_world)[:3].tolist())
    return cameras
