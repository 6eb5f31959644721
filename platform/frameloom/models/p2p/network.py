"""The five modules, the clock that they read, and sampling clips step by step. Sequences are steps×B×width."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..tensors import full_precision, to_device
from .codec import (
    FrameDecoder,
    FrameEncoder,
    PaperDecoder,
    PaperEncoder,
    SkeletonDecoder,
    SkeletonEncoder,
    initialise,
)
from .config import P2PModelConfig
from .warping import ARRIVAL, FlowDecoder, SmallEncoder, WarpDecoder, resized_maps

State = tuple[Tensor, Tensor] | None


class Recurrent(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, layers: int, *, shortcut: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.lstm = nn.LSTM(width, width, layers)
        self.head = nn.Linear(width, outputs)
        self.shortcut = shortcut

    def forward(self, inputs: Tensor, state: State = None) -> tuple[Tensor, State]:
        # Variances, and the differences between means that the KL term squares, are too fine for bf16.
        with full_precision(inputs.device):
            embedded = self.embed(inputs.to(self.embed.weight.dtype))
            outputs, state = self.lstm(embedded, state)
            return self.head(outputs + embedded if self.shortcut else outputs), state


def sample(gaussian: Tensor, noise: Tensor) -> Tensor:
    """`gaussian` holds means, then log-variances."""
    mean, log_variance = gaussian.chunk(2, -1)
    return mean + (log_variance / 2).exp() * noise


def clock(steps: Sequence[int]) -> np.ndarray:
    """For each step of a clip that ends on the last one: the time left, the gap just crossed, and its position.

    The position stops just short of 1, so that a decoder that blends by it still has to learn to arrive.
    """
    times, last = np.array(steps, np.float64), steps[-1]
    left, gaps = (last - times + 1) / last, np.diff(times, prepend=0) / last
    return np.stack([left, gaps, times / (last + 0.2)], -1)


class P2PNetwork(nn.Module):
    """Codes are steps×B×code, and `ticks` are rows of `clock`."""

    encoder: FrameEncoder
    decoder: FrameDecoder

    def add_modules(self, settings: P2PModelConfig) -> None:
        self.settings = settings
        code, latent, width, shape = settings.code, settings.latent, settings.width, settings.shape
        if settings.network == "skeleton":
            self.encoder, self.decoder = SkeletonEncoder(code), SkeletonDecoder(code)
        elif settings.warps:  # SVG is given no end frame to measure a flow to
            decoder = FlowDecoder if settings.network == "flow" and settings.descriptor else WarpDecoder
            self.encoder, self.decoder = SmallEncoder(width, code, shape), decoder(width, code, shape)
        else:
            self.encoder = PaperEncoder(settings.channels, width, code, shape)
            self.decoder = PaperDecoder(settings.channels, width, code, shape)

        small = settings.warps
        counter = 2 * settings.descriptor
        observed = code + code * settings.descriptor + counter
        self.posterior = Recurrent(observed, settings.lstm, 2 * latent, layers=1, shortcut=small)
        self.prior = Recurrent(observed, settings.lstm, 2 * latent, layers=1, shortcut=small)
        self.predictor = Recurrent(code + latent + counter, settings.lstm, code, layers=2, shortcut=small)
        if small:  # little noise and a loud latent at first, or the decoder learns to ignore it
            for module in (self.posterior, self.prior):
                nn.init.constant_(module.head.bias[latent:], -3)
            with torch.no_grad():
                self.predictor.embed.weight[:, code : code + latent] *= 4
        else:
            for module in (self.posterior, self.prior, self.predictor):
                module.apply(initialise)

    def ticks(self, steps: Sequence[int]) -> np.ndarray:
        ticks = clock(steps)
        if isinstance(self.decoder, FlowDecoder):
            ticks[:, 2] *= ARRIVAL / ticks[-1, 2]
        return ticks

    def seen(self, frames: Tensor) -> Tensor:
        """Frames of any size, as the encoder takes them."""
        return resized_maps(frames, self.settings.shape) if self.settings.warps else frames

    def observe(self, codes: Tensor, end: Tensor, ticks: Tensor) -> Tensor:
        """The input of the posterior (given this step's code) and of the prior (given the one before)."""
        return self._timed([codes, end.expand_as(codes)], ticks) if self.settings.descriptor else codes

    def advance(
        self, previous: Tensor, end: Tensor, latents: Tensor, ticks: Tensor, state: State
    ) -> tuple[Tensor, State]:
        """The predicted codes."""
        if self.settings.warps:
            # Shown the true frame before, a small predictor leans on it, and then stumbles over its own output.
            previous = end.expand_as(previous)
        outputs, state = self.predictor(self._timed([previous, latents], ticks), state)
        return outputs.tanh(), state

    def _timed(self, parts: list[Tensor], ticks: Tensor) -> Tensor:
        if self.settings.descriptor:
            parts = [*parts, ticks[:, None, :2].expand(*parts[0].shape[:2], 2)]
        return torch.cat(parts, -1)


def roll_out(net: P2PNetwork, start: Tensor, given: Tensor, noise: Tensor, truth: Tensor | None = None) -> Tensor:
    """`roll`'s frames as S×B×L×frame. `truth` is B×L×frame."""
    return torch.stack(list(roll(net, start, given, noise, None if truth is None else iter(truth.unbind(1)[1:]))), 2)


def roll(
    net: P2PNetwork, start: Tensor, given: Tensor, noise: Tensor, truth: Iterator[Tensor] | None = None
) -> Iterator[Tensor]:
    """L times S×B×frame, from B start frames and S×B×(L − 1)×latent noise. The last is generated, never pasted.

    `given` is the end frame or, for SVG, the second one. With `truth`, B×frame for each step after the start, latents
    come from the posterior.
    """
    samples, batch, last = noise.shape[:3]
    descriptor = net.settings.descriptor
    ticks = to_device(net.ticks(range(1, last + 1)), start.device).to(start.dtype)
    controls = net.seen(start), net.seen(given)

    def encode(frames: Tensor) -> Tensor:
        """S×B (or 1×B) frames, as one step of S·B sequences."""
        return net.encoder(net.seen(frames), *controls)[0].expand(samples, -1, -1).reshape(1, samples * batch, -1)

    codes, skips = net.encoder(torch.stack(controls), *controls)
    code, given_code = codes.repeat(1, samples, 1).split(1)
    source = 0 if descriptor else 1
    context = net.decoder.context((start, given)[source], given, [skip[source] for skip in skips])

    yield start.expand(samples, *start.shape)
    prior_state: State = None
    posterior_state: State = None
    state: State = None
    for step in range(1, last + 1):
        tick = ticks[step - 1 : step]
        warming = step == 1 and not descriptor
        if truth is None:
            gaussian, prior_state = net.prior(net.observe(code, given_code, tick), prior_state)
        if truth is not None or warming:
            seen = given_code if truth is None else encode(next(truth)[None])
            gaussian, posterior_state = net.posterior(net.observe(seen, given_code, tick), posterior_state)
        latent = sample(gaussian, noise[:, :, step - 1].reshape(1, samples * batch, -1))
        predicted, state = net.advance(code, given_code, latent, tick, state)
        if warming:
            frame = given.expand(samples, *given.shape)
        else:
            frame = net.decoder(predicted.view(samples, batch, -1), context, tick[:, 2])
            frame = frame if net.settings.network == "skeleton" else frame.clamp(0, 1)
        yield frame
        if step < last:
            code = encode(frame)


def roll_through(
    net: P2PNetwork, points: Iterator[Tensor], lengths: Iterable[int], noise: Tensor, *, continuous: bool
) -> Iterator[Tensor]:
    """Steps, S×frame each, of a clip for each pair of neighbouring points, joined. `noise` is S×(frames − 1)×latent."""
    start = next(points)
    for end, part in zip(points, noise.split([length - 1 for length in lengths], 1), strict=True):
        # Samples that start from different frames go as clips of one batch; those that share a start share its work.
        frames = roll(net, start, end.expand_as(start), part.unflatten(0, (-1, len(start))))
        yield from (next(frames).flatten(0, 1) for _ in range(part.shape[1]))
        reached = next(frames).flatten(0, 1)
        start = reached if continuous else end
    yield reached
