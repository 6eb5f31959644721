"""Point-to-Point generation written the plain way: one frame and one LSTM step at a time, skips concatenated."""

import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence


def encode(net, frame):
    encoder = net.encoder
    if net.skeleton:
        first = encoder.first(frame.flatten(1))
        second = encoder.second(first)
        return encoder.head(second).tanh(), [first, second]
    skips = []
    for conv, norm in zip(encoder.convs[:4], encoder.norms[:4], strict=True):
        frame = F.leaky_relu(norm(conv(frame)), 0.2)
        skips.append(frame)
    return encoder.norms[4](encoder.convs[4](frame)).tanh().flatten(1), skips


def decode(net, code, skips):
    decoder = net.decoder
    if net.skeleton:
        features = decoder.second(torch.cat([decoder.first(code), skips[1]], 1))
        return decoder.head(torch.cat([features, skips[0]], 1)).view(-1, 17, 3)
    features = decoder.first(code[..., None, None])
    for norm, conv, skip in zip(decoder.norms, decoder.convs, skips[::-1], strict=True):
        features = conv(torch.cat([F.leaky_relu(norm(features), 0.2), skip], 1))
    return features.sigmoid()


def step(module, parts, state):
    output, state = module.lstm(module.embed(torch.cat(parts, 1))[None], state)
    return module.head(output[0]), state


def gaussian(module, parts, state):
    output, state = step(module, parts, state)
    mean, log_variance = output.chunk(2, 1)
    return Normal(mean, (log_variance / 2).exp()), state


def objectives(net, clips, kept, noise):
    settings, last = net.settings, kept[-1]
    codes, skips = zip(*(encode(net, clips[:, t]) for t in range(last + 1)), strict=True)
    q = p = g = None
    reconstruction = kl = align = cpc = before = 0
    for index, t in enumerate(kept):
        counter = clips.new_tensor([(last - t + 1) / last, (t - before) / last]).expand(len(clips), 2)
        aim, timed = ([codes[last], counter], [counter]) if settings.descriptor else ([], [])
        own_skips = skips[0 if settings.descriptor or t == 1 else 1]
        posterior, q = gaussian(net.posterior, [codes[t], *aim], q)
        prior, p = gaussian(net.prior, [codes[t - 1], *aim], p)
        if t == last and settings.alpha_cpc:
            arrived, _ = step(net.predictor, [codes[t - 1], prior.loc + prior.scale * noise[-1], *timed], g)
            cpc = F.mse_loss(decode(net, arrived.tanh(), own_skips), clips[:, t])
        predicted, g = step(net.predictor, [codes[t - 1], posterior.loc + posterior.scale * noise[index], *timed], g)
        reconstruction += F.mse_loss(decode(net, predicted.tanh(), own_skips), clips[:, t])
        kl += kl_divergence(posterior, prior).sum() / len(clips)
        align += F.mse_loss(predicted.tanh(), codes[t])
        before = t
    return {
        "main": reconstruction + settings.beta * kl + settings.alpha_align * align,
        "prior": kl + settings.alpha_cpc * cpc,
    }


def generate(net, start, given, noise, truth=None):
    """`noise` is B×steps×latent."""
    descriptor, last = net.settings.descriptor, noise.shape[1]
    frames, (given_code, given_skips) = [start], encode(net, given)
    skips = encode(net, start)[1] if descriptor else given_skips
    q = p = g = None
    for t in range(1, last + 1):
        counter = start.new_tensor([(last - t + 1) / last, 1 / last]).expand(len(start), 2)
        aim, timed = ([given_code, counter], [counter]) if descriptor else ([], [])
        previous, warming = encode(net, frames[-1])[0], t == 1 and not descriptor
        source, p = gaussian(net.prior, [previous, *aim], p)
        if warming or truth is not None:
            source, q = gaussian(net.posterior, [encode(net, given if warming else truth[:, t])[0], *aim], q)
        predicted, g = step(net.predictor, [previous, source.loc + source.scale * noise[:, t - 1], *timed], g)
        frames.append(given if warming else decode(net, predicted.tanh(), skips))
    return torch.stack(frames, 1)
