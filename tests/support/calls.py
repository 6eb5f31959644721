"""The calls of `predict` whose answers are stored with the tests."""

import numpy as np

from frameloom.models.tensors import to_uint8


def stored_call(model):
    frames, family = np.zeros((2, 16, 16, 3), np.uint8), model.config.family
    if family == "p2p":
        points = np.zeros((2, *model.frame_shape), np.float32 if model.skeleton else np.uint8)
        points[1] = 1 if model.skeleton else 255
        return {"points": points}, {}
    if family == "monkeynet":
        frames[0, 2:8, 2:8] = frames[1, 6:12, 6:12] = 255
        return {"still": frames[0], "driver": frames}, {}
    frames[0, 4:10, 4:10] = frames[1, 5:11, 5:11] = 255
    if family != "bmbc" and not model.scene.paints:  # it answers at the size that it is given
        frames = np.concatenate([to_uint8(model.fitted(frame)) for frame in frames])
    return {"frames": frames}, {"videoae": {"mode": "path"}, "videoae4d": {"times": [0.5]}}.get(family, {})
