"""Sampling clips, step by step."""

import torch
from torch import Tensor

from ..tensors import to_device
from .network import P2PNetwork
from .recurrent import State, clock, sample


def roll_out(net: P2PNetwork, start: Tensor, given: Tensor, noise: Tensor, truth: Tensor | None = None) -> Tensor:
    """S×B×L×frame, from B start frames and S×B×(L − 1)×latent noise. The last frame is generated, never pasted.

    `given` is the end frame or, for SVG, the second one. With `truth`, B×L×frame, latents come from the posterior.
    """
    samples, batch, last = noise.shape[:3]
    descriptor = net.settings.descriptor
    ticks = to_device(clock(range(1, last + 1)), start.device).to(start.dtype)

    def encode(frames: Tensor) -> Tensor:
        """S×B (or 1×B) frames, as one step of S·B sequences."""
        return net.encoder(frames, start, given)[0].expand(samples, -1, -1).reshape(1, samples * batch, -1)

    codes, skips = net.encoder(torch.stack([start, given]), start, given)
    code, given_code = codes.repeat(1, samples, 1).split(1)
    source = 0 if descriptor else 1
    context = net.decoder.context((start, given)[source], given, [skip[source] for skip in skips])

    frames = [start.expand(samples, *start.shape)]
    prior_state: State = None
    posterior_state: State = None
    state: State = None
    for step in range(1, last + 1):
        tick = ticks[step - 1 : step]
        warming = step == 1 and not descriptor
        if truth is None:
            gaussian, prior_state = net.prior(net.observe(code, given_code, tick), prior_state)
        if truth is not None or warming:
            seen = given_code if truth is None else encode(truth[None, :, step])
            gaussian, posterior_state = net.posterior(net.observe(seen, given_code, tick), posterior_state)
        latent = sample(gaussian, noise[:, :, step - 1].reshape(1, samples * batch, -1))
        predicted, state = net.advance(code, given_code, latent, tick, state)
        if warming:
            frames.append(given.expand_as(frames[0]))
        else:
            frame = net.decoder(predicted.view(samples, batch, -1), context, tick[:, 2])
            frames.append(frame if net.settings.network == "skeleton" else frame.clamp(0, 1))
        if step < last:
            code = encode(frames[-1])
    return torch.stack(frames, 2)


def roll_through(net: P2PNetwork, points: Tensor, lengths: list[int], noise: Tensor, *, continuous: bool) -> Tensor:
    """S×frames×frame: one clip for each pair of neighbouring points, joined. `noise` is S×(frames − 1)×latent."""
    samples, pieces = len(noise), []
    start = points[:1]
    for end, part in zip(points[1:], noise.split([length - 1 for length in lengths], 1), strict=True):
        # Samples that start from different frames go as clips of one batch; those that share a start share its work.
        part = part.unflatten(0, (samples // len(start), len(start)))
        clip = roll_out(net, start, end.expand_as(start), part).flatten(0, 1)
        pieces.append(clip[:, :-1])
        start = clip[:, -1] if continuous else end[None]
    return torch.cat([*pieces, clip[:, -1:]], 1)
