"""One training pass. Teacher forcing lets every module see all its steps in a single call."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..contract import Losses
from ..layers.losses import coarse_error
from ..layers.vgg import VGG16
from .network import P2PNetwork, sample
from .warping import FlowDecoder

EXCESS_WEIGHT = 0.01


def kept_steps(length: int, p_skip: float, rng: np.random.Generator) -> list[int]:
    """The steps of a clip that skip-frame training keeps. The first and the last always stay."""
    kept, skipped = [], 0
    for step in range(1, length):
        if 1 < step < length - 1 and skipped < length * p_skip and rng.random() < p_skip:
            skipped += 1
        else:
            kept.append(step)
    return kept


def layout(net: P2PNetwork, kept: list[int]) -> list[np.ndarray]:
    """The frames that the kept steps read, each step's place among those, and its tick.

    They go to the device as data, so that one CUDA graph serves all choices of as many steps and frames.
    """
    needed = np.union1d(kept, np.subtract(kept, 1))
    return [needed, needed.searchsorted(kept), net.ticks(kept)]


def kl_divergence(posterior: Tensor, prior: Tensor) -> Tensor:
    """Between diagonal Gaussians, summed over the latent's width."""
    (mean_q, log_q), (mean_p, log_p) = posterior.chunk(2, -1), prior.chunk(2, -1)
    return 0.5 * (log_p - log_q + (log_q - log_p).exp() + (mean_q - mean_p).square() * (-log_p).exp() - 1).sum(-1)


def training_losses(
    net: P2PNetwork, clips: Tensor, kept: list[Tensor], noise: Tensor, vgg: VGG16 | None = None
) -> Losses:
    """The prior minimises L_KL + α_cpc·L_cpc, and all else L_rec + β·L_KL + α_align·L_align. Over kept steps t:

    L_rec = Σ mse(x̂_t, x_t), L_KL = Σ KL(q_t ‖ p_t), L_align = Σ mse(ĥ_t, h_t) between frames' codes, and
    L_cpc = mse(x̃_N, x_N) for a last frame drawn from the prior. `clips` are B×L×frame. `kept` holds the
    `layout` of K steps. `noise` is (K + 1)×B×latent: the posterior's at each kept step, then the prior's at the last.
    """
    (needed, places, ticks), settings = kept, net.settings
    count, last_given = len(places), -1 if settings.descriptor else 1
    seen = _pick(clips.transpose(0, 1), needed)
    codes, skips = net.encoder(seen, seen[0], seen[last_given])
    codes, ticks = codes.to(clips.dtype), ticks.to(clips.dtype)
    current, previous = _pick(codes, places), _pick(codes, places - 1)
    times, targets = ticks[:, 2], _pick(seen, places)

    end = codes[last_given]
    posterior, _ = net.posterior(net.observe(current, end, ticks))
    prior, _ = net.prior(net.observe(previous, end, ticks))
    latents = sample(posterior, noise[:-1])
    # The last step is taken apart, because the control-point branch starts from the state before it.
    early, state = net.advance(previous[:-1], end, latents[:-1], ticks[:-1], None)
    predicted = torch.cat([early, net.advance(previous[-1:], end, latents[-1:], ticks[-1:], state)[0]])

    def context(start: int, end: int) -> list[Tensor]:
        return net.decoder.context(seen[start], seen[end], [skip[start] for skip in skips])

    excess = None
    if isinstance(net.decoder, FlowDecoder):
        frames, excess = net.decoder.with_excess(predicted, ends := context(0, last_given), times)
    elif settings.descriptor:
        ends = context(0, last_given)
        frames = net.decoder(predicted, ends, times)
    else:  # SVG is given two frames, and decodes from the latest of them that lies in the past
        first = net.decoder(predicted[:1], context(0, 0), times[:1])
        frames = torch.cat([first, net.decoder(predicted[1:], context(1, 1), times[1:])])

    terms = {
        "reconstruction": F.mse_loss(frames, targets) * count,
        "kl": kl_divergence(posterior, prior).mean() * count,
        "align": F.mse_loss(predicted, current) * count,
    }
    main = terms["reconstruction"] + settings.beta * terms["kl"] + settings.alpha_align * terms["align"]
    if settings.coarse_weight:
        terms["coarse"] = coarse_error((frames - targets).flatten(0, 1)) * count
        main = main + settings.coarse_weight * terms["coarse"]
    if vgg:  # on one in-between frame, since VGG costs more than all the rest
        made, truth = (pictures[(count - 1) // 2].expand(-1, 3, -1, -1) for pictures in (frames, targets))
        terms["perceptual"] = vgg.loss(made, vgg.targets(truth)) * count
        main = main + settings.perceptual_weight * terms["perceptual"]
    if excess is not None:
        terms["excess"] = excess * count
        main = main + EXCESS_WEIGHT * terms["excess"]
    for_prior = terms["kl"]
    if settings.alpha_cpc:
        arrived, _ = net.advance(previous[-1:], end, sample(prior[-1:], noise[-1:]), ticks[-1:], state)
        terms["cpc"] = F.mse_loss(net.decoder(arrived, ends, times[-1:]), targets[-1:])
        for_prior = for_prior + settings.alpha_cpc * terms["cpc"]
    # Sums over time are logged per kept step, so that runs with other lengths and skip rates compare.
    logged = {name: term if name == "cpc" else term / count for name, term in terms.items()}
    return Losses({"main": main, "prior": for_prior}, logged)


def _pick(steps: Tensor, indices: Tensor) -> Tensor:
    """`steps[indices]`, keeping pictures channels-last."""
    if steps.ndim == 5:
        return steps.movedim(2, -1).index_select(0, indices).movedim(-1, 2)
    return steps.index_select(0, indices)
