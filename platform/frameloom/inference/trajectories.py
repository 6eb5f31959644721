"""Camera paths as files. KITTI's format has a line for each frame: its 3×4 camera-to-world matrix, row by row."""

import math
import os
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..media.outputs import staged

MAX_BYTES = 16 * 2**20


def read_kitti(path: str) -> np.ndarray:
    """T×3×4. Numbers are parted by spaces, tabs or commas; blank lines and those that begin with # are passed over."""
    try:
        if (file := Path(os.path.expanduser(path))).stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than 16 MiB, so it is no camera path.")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from None
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.partition("#")[0].replace(",", " ").split():
            try:
                rows.append(row := [float(word) for word in words])
            except ValueError:
                row = []
            if len(row) != 12 or not all(map(math.isfinite, row)):
                raise UserError(f"Line {number} of {path} is not twelve numbers, a 3×4 matrix row by row.")
    if not rows:
        raise UserError(f"{path} holds no cameras.")
    return np.reshape(rows, (-1, 3, 4))


def write_trajectory(path: str, cameras: np.ndarray) -> str:
    """Also draws it. Returns the plot's path."""
    from matplotlib.figure import Figure

    figure, (x, y, z) = Figure((9, 4.2), layout="constrained"), cameras[:, :, 3].T
    above, behind = figure.subplots(1, 2)
    for axes, title, other, label in ((above, "From above", z, "forward"), (behind, "From behind", -y, "up")):
        axes.plot(x, other, color="0.7", zorder=0)
        dots = axes.scatter(x, other, c=range(len(x)), s=14)
        axes.set(title=title, xlabel="right", ylabel=label)
        axes.axis("equal")
    figure.colorbar(dots, label="frame")
    figure.suptitle("The camera's path, in half-widths of the first picture")
    plot = str(Path(path).with_suffix(".png"))
    with staged(path) as numbers, staged(plot) as picture:
        np.savetxt(numbers, cameras.reshape(-1, 12), fmt="%.9e")
        figure.savefig(picture, dpi=110)
    return plot
