"""A small encoder, and two decoders that warp both control frames. Not from the paper.

The paper's decoder sees only the start frame, so all it knows of the target must pass through a few latent numbers; in
minutes of training it does not arrive. Here the networks see the whole picture at their own size, whatever its size and
aspect, and predict fields, which are resized and applied to the original pixels. Shifts are in half the picture's side.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.alignment import blur
from ..layers.warp import pixel_grid, resize, sample_views
from ..tensors import full_precision, zero_init
from .codec import FrameDecoder, FrameEncoder, shrunk
from .flow import optical_flow

FLOW_UNIT = 0.25 * 63 / 64  # about 8 pixels of 64
LONGEST_DETOUR = 1.5
"""In `FLOW_UNIT`s. Unbounded, it can throw the subject out of the picture, where no gradient brings it back."""
SATURATED = 2
"""A larger detour or mask hardly changes the picture, so only a loss of its own keeps it from running away."""
ARRIVAL = 0.9999
"""Where `FlowDecoder`'s clips end. A trace of the detour is left there, and so α_cpc has a gradient."""


def resized_maps(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """…×C×H×W at another height and width."""
    if maps.shape[-2:] == size:
        return maps
    shrinks = any(have > want for have, want in zip(maps.shape[-2:], size, strict=True))
    return resize(maps.flatten(0, -4), size, antialias=shrinks).unflatten(0, maps.shape[:-3])


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2)
    nn.init.kaiming_normal_(conv.weight, 0.1)
    return nn.Sequential(conv, nn.LeakyReLU(0.1, inplace=True))


def _standardise(pictures: Tensor, like: Tensor) -> Tensor:
    """Without the scene's mean colour and contrast, which say nothing about motion."""
    mean = like.mean((-2, -1), keepdim=True)
    spread = ((like - mean).square().mean((-3, -2, -1), keepdim=True) + 1e-3).sqrt()
    return (pictures - mean) / spread


class SmallEncoder(FrameEncoder):
    def __init__(self, width: int, code: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            _conv(6, width, 4, 4), _conv(width, 2 * width, 4, 2), _conv(2 * width, 2 * width, 4, 2)
        )
        self.head = nn.Linear(2 * width * math.prod(shrunk(shape, 16)), code)
        self.direct = nn.Linear(6 * math.prod(shrunk(shape, 8)), code)

    def forward(self, frames: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, list[Tensor]]:
        # Differences show how far the motion has come, and hide the scene, which the decoder sees for itself.
        changes = torch.cat([(frames - control).flatten(0, 1) for control in (start, end)], 1)
        codes = self.head(self.convs(4 * changes).flatten(1)) + self.direct(F.avg_pool2d(4 * changes, 8).flatten(1))
        return F.layer_norm(codes, codes.shape[-1:]).tanh().unflatten(0, frames.shape[:2]), []


class PairNet(nn.Module):
    """Features of two pictures together, at 1/8, 1/4 and 1/2 size."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        widths = [inputs, width, 2 * width, 4 * width, 6 * width]
        self.down = nn.ModuleList(
            nn.Sequential(_conv(widths[i], widths[i + 1], 4, 2), _conv(widths[i + 1], widths[i + 1])) for i in range(4)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(widths[i + 1], widths[i], 1) for i in (3, 2, 1))
        self.up = nn.ModuleList(_conv(widths[i], widths[i]) for i in (3, 2, 1))

    def forward(self, start: Tensor, end: Tensor, *more: Tensor) -> list[Tensor]:
        start, end = _standardise(start, start), _standardise(end, start)
        features = torch.cat([start, end, end - start, *more], 1).contiguous(memory_format=torch.channels_last)
        skips, levels = [], []
        for down in self.down:
            features = down(features)
            skips.append(features)
        for narrow, up, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            features = up(skip + _double(narrow(features)))
            levels.append(features)
        return levels


class WarpDecoder(FrameDecoder):
    """Learns all of the motion.

    A U-Net looks at both control frames once per clip, and a light head, steered by the predicted code, turns its
    features into each step's fields: the straight motion from start to end, a detour from it, a mask that chooses
    between the two warped frames, and a residual.
    """

    def __init__(
        self, width: int, code: int, shape: tuple[int, int], inputs: int = 9, vectors: int = 2, maps: int = 4
    ) -> None:
        super().__init__()
        self.shape = shape
        widths = [4 * width, 2 * width, width]
        self.pair = PairNet(inputs, width)
        self.steer = nn.Sequential(nn.Linear(code + 3, 8 * width), nn.LeakyReLU(0.1))
        self.gains = nn.ModuleList(nn.Linear(8 * width, 2 * count) for count in widths)
        self.layout = nn.Linear(code, 8 * math.prod(shrunk(shape, 8)))
        self.spread = nn.Conv2d(8, widths[0], 3, padding=1)
        self.shift = nn.Linear(8 * width, 2 * vectors)
        self.mix = nn.ModuleList(_conv(widths[i], widths[i + 1]) for i in range(2))
        self.coarse_flows = nn.ModuleList(nn.Conv2d(count, 2 * vectors, 1) for count in widths[1:])
        self.head = nn.Conv2d(width, 2 * vectors + maps, 3, padding=1)
        for layer in (self.head, self.shift, *self.coarse_flows):  # training starts with no fields
            zero_init(layer)

    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        return [start, end, *self.pair(resized_maps(start, self.shape), resized_maps(end, self.shape))]

    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        start, end, *levels = context
        fields, times = self.fields(codes, levels, times).to(start.dtype), times.view(-1, 1, 1, 1, 1)
        with full_precision(codes.device):
            motion, detour, logit, residual = resized_maps(fields, start.shape[-2:]).split([2, 2, 1, 3], 2)
            # At the size that it was trained at, the residual is fitted to bilinear sampling.
            mode = "bilinear" if start.shape[-2:] == self.shape else "bicubic"
            aside, share = detour * (4 * FLOW_UNIT * times * (1 - times)), (2 * logit + times.logit()).sigmoid()
            blend = _blend(start, end, motion * FLOW_UNIT, times, aside, share, mode)
            return torch.addcmul(blend, residual, times * (1 - times))

    def fields(self, codes: Tensor, levels: list[Tensor], times: Tensor) -> Tensor:
        """G×B×C×h×w, at half size: the vector fields, and then the other maps."""
        lead = codes.shape[:2]
        centred = 4 * times[:, None, None].expand(*lead, 1) - 2
        steer = self.steer(torch.cat([codes, centred, centred.abs() - 1, centred.square() - 1], -1))

        features = self.spread(self.layout(codes).view(-1, *shrunk(self.shape, 8), 8).movedim(-1, 1))
        flows = self.shift(steer).flatten(0, 1)[..., None, None]
        for index, (level, gains) in enumerate(zip(levels, self.gains, strict=True)):
            gain, shift = gains(steer)[:, :, None, None].chunk(2, -1)
            steered = torch.addcmul(shift, level.movedim(1, -1), 1 + gain).flatten(0, 1).movedim(-1, 1)
            features = F.leaky_relu_(steered + features, 0.1)
            if index < len(self.mix):
                features = self.mix[index](features)
                flows = _double(flows + self.coarse_flows[index](features))
                features = F.interpolate(features, scale_factor=2)
        head, count = self.head(features), flows.shape[1]
        return torch.cat([head[:, :count] + flows, head[:, count:]], 1).unflatten(0, lead)


class FlowDecoder(WarpDecoder):
    """Measures the straight motion by optical flow, and learns only a detour from it and the mask.

    Motion that is learned at 64 px in minutes is too rough for larger pictures: it doubles detail and bends faces.
    """

    def __init__(self, width: int, code: int, shape: tuple[int, int]) -> None:
        super().__init__(width, code, shape, inputs=14, vectors=1, maps=1)

    def context(self, start: Tensor, end: Tensor, skips: list[Tensor]) -> list[Tensor]:
        with full_precision(start.device):
            flow = optical_flow(start, end)
            first, last, motion = (resized_maps(maps, self.shape) for maps in (start, end, flow))
            unexplained = (_moved(last, motion[None] / 2) - _moved(first, -motion[None] / 2))[0]
            # A detour may act only around what changes, and the mask only around what the flow does not explain.
            changed, lost = _around(last - first, 3e-3, 5), _around(unexplained, 1e-3, 2)
        gates = torch.cat([changed, changed, lost], 1)
        return [start, end, flow, gates, *self.pair(first, last, 8 * unexplained, motion / FLOW_UNIT)]

    def forward(self, codes: Tensor, context: list[Tensor], times: Tensor) -> Tensor:
        return self.with_excess(codes, context, times)[0]

    def with_excess(self, codes: Tensor, context: list[Tensor], times: Tensor) -> tuple[Tensor, Tensor]:
        """The frames, and the mean square by which fields pass `SATURATED`."""
        start, end, flow, gates, *levels = context
        fields, times = self.fields(codes, levels, times).to(start.dtype), times.view(-1, 1, 1, 1, 1)
        with full_precision(codes.device):
            detour, logit = fields.split([2, 1], 2)
            smooth = resized_maps(resized_maps(detour, shrunk(self.shape, 8)), detour.shape[-2:])  # shifts, not bends
            smooth = smooth * (1 + smooth.square().sum(2, keepdim=True) / LONGEST_DETOUR**2).rsqrt()
            detour, logit = (torch.cat([smooth, logit], 2) * gates).split([2, 1], 2)
            if not self.training:  # a detour of about one pixel in 64 is the network's noise, and shows as a wobble
                squared = detour.square().sum(2, keepdim=True)
                detour = detour * squared / (squared + (1.5 / 8) ** 2)
            # The flow belongs to the pixels halfway, and is carried along itself to this step's.
            motion = _moved(flow, (0.5 - times) * flow)
            # Twice the log-odds of a cross-fade: detail comes from the nearer end, and ghosts are brief.
            fields_now = motion, detour * (4 * FLOW_UNIT * times * (1 - times)), (2 * (logit + times.logit())).sigmoid()
            motion, aside, share = (resized_maps(field, start.shape[-2:]) for field in fields_now)
            mode = "bilinear" if self.training else "bicubic"
            frames = _blend(start, end, motion, times / ARRIVAL, aside, share, mode)
            return frames, (fields.abs() - SATURATED).relu().square().mean()


def _around(difference: Tensor, half_at: float, blurs: int) -> Tensor:
    """B×1×H/2×W/2, from 0 far from any of the B×3×H×W `difference` towards 1 where its mean square is high."""
    energy = F.avg_pool2d(F.avg_pool2d(difference, 2).square().mean(1, keepdim=True), 2)
    for _ in range(blurs):
        energy = blur(energy)
    return _double(energy / (energy + half_at))


def _double(fields: Tensor) -> Tensor:
    return F.interpolate(fields, scale_factor=2, mode="bilinear")


def _moved(maps: Tensor, shifts: Tensor, mode: str = "bilinear") -> Tensor:
    """B×C×H×W maps, read at each pixel plus its G×B×2×H×W shift."""
    points = shifts + pixel_grid(maps.shape[-2:], maps.device, maps.dtype, corners=False)
    return sample_views(maps, points.permute(1, 0, 3, 4, 2), mode=mode, padding="border", corners=False).transpose(0, 1)


def _blend(
    start: Tensor, end: Tensor, motion: Tensor, times: Tensor, aside: Tensor, share: Tensor, mode: str
) -> Tensor:
    """G×B×3×H×W: both ends, brought along `motion` to `times` and shifted `aside`. `share` is the end's."""
    early, late = (
        _moved(picture, torch.addcmul(aside, motion, reach), mode)
        for picture, reach in ((start, -times), (end, 1 - times))
    )
    return torch.lerp(early, late, share)
