"""Sources that are arrays: .npy files of skeletons or frames, and Human3.6M's annotations."""

from pathlib import Path

import numpy as np

from ...errors import UserError
from ...media.container import open_file
from ...media.limits import Unusable, check_length, check_size

HUMAN36M_RATE = 50
HUMAN36M_JOINTS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]


def read_array(path: Path) -> np.ndarray:
    """Float T×joints×3, or uint8 T×H×W×3."""
    with open_file(path):
        try:
            array = np.lib.format.open_memmap(path, mode="r")  # never unpickles
        except (ValueError, EOFError, SyntaxError):
            raise Unusable(path, "truncated, or not a NumPy array of plain numbers") from None
    is_skeleton, is_video = array.ndim == 3 and array.dtype.kind == "f", array.ndim == 4 and array.dtype == np.uint8
    if not (is_skeleton or is_video) or array.shape[-1] != 3 or not array.size:
        raise Unusable(path, f"an array of {array.dtype} {array.shape}, not float T×joints×3 or uint8 T×H×W×3")
    check_length(path, 0, len(array))
    check_size(path, *array.shape[1:3])
    return _finite(path, array) if is_skeleton else array


def read_human36m(path: Path) -> np.ndarray:
    """The first camera's 17 joints, in metres, with y up."""
    try:
        import h5py
    except ImportError:
        raise UserError("Human3.6M's files need h5py: pip install h5py") from None
    with open_file(path) as opened:
        try:
            with h5py.File(opened) as file:
                camera = file["camera"][:]
                first = camera == camera[0]
                numbers, joints = file["frame"][:][first], file["pose/3d"][:][first][:, HUMAN36M_JOINTS]
        except (OSError, KeyError, IndexError):
            raise Unusable(path, "truncated, or not an h36m-fetch annot.h5 with camera, frame and pose/3d") from None
    if (np.diff(numbers) != 1).any():
        raise Unusable(path, "its frames were thinned, so a stride has no fixed duration; extract every frame")
    return _finite(path, joints * [0.001, -0.001, -0.001])


def _finite(path: Path, joints: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        joints = joints.astype(np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(joints).all(axis=(1, 2)))):
        raise Unusable(path, f"its frame {bad[0]} holds NaN or infinity")
    return joints
