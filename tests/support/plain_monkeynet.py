"""Monkey-Net written the plain way: matrix algebra, real upsampling, and the critic run four times."""

import torch
import torch.nn.functional as F


def grid(size, like):
    places = torch.linspace(-1, 1, size, dtype=like.dtype)
    return torch.stack([places.expand(size, size), places[:, None].expand(size, size)], -1)


def warp(pictures, field):
    return F.grid_sample(pictures, field, align_corners=True)


def decode(decoder, levels):
    features = levels[-1]
    for block, skip in zip(decoder.blocks, reversed(levels[:-1]), strict=True):
        features = torch.cat([block.norm(block.conv(F.interpolate(features, scale_factor=2))).relu(), skip], 1)
    return features


def unet(net, inputs):
    return net.head(decode(net.decoder, net.encoder(inputs)))


def small_copy(net, pictures):
    return F.interpolate(pictures, net.settings.motion_size)


def detect(net, pictures):
    logits = unet(net.detector.unet, small_copy(net, pictures))
    weights = (logits.flatten(2) / 0.1).softmax(-1) + 1e-7
    places = grid(logits.shape[-1], logits).flatten(0, 1)
    mean = weights @ places
    offsets = places - mean[:, :, None]
    covariance = (offsets * weights[..., None]).mT @ offsets
    smaller = torch.linalg.eigvalsh(covariance)[..., 0, None, None]
    return mean, covariance * smaller.clamp(min=net.settings.variance_floor) / smaller


def render(net, mean, covariance, size):
    offsets = grid(size, mean).flatten(0, 1) - mean[:, :, None]
    maps = (-0.5 * (offsets @ covariance.inverse() * offsets).sum(-1)).exp()
    return (maps / (net.settings.map_divisor or maps.sum(-1, keepdim=True))).unflatten(-1, (size, size))


def generate(net, source, own, driving):
    settings, size = net.settings, net.settings.motion_size
    changes = render(net, *driving, size) - render(net, *own, size)
    shifts = [torch.zeros_like(own[0][:, 0]), *(own[0] - driving[0]).unbind(1)]
    planes = []
    for change, shift in zip([torch.zeros_like(changes[:, 0]), *changes.unbind(1)], shifts, strict=True):
        planes.append(change[:, None])
        if settings.shift_planes:
            planes.append(shift[..., None, None].expand(-1, -1, size, size))
        planes.append(warp(small_copy(net, source), grid(size, source) + shift[:, None, None]))
    output = unet(net.motion.unet, net.motion.groups(torch.cat(planes, 1)))
    field = grid(size, source).permute(2, 0, 1) + output[:, -2:]
    for mask, shift in zip(output[:, :-2].softmax(1).unbind(1), shifts, strict=True):
        field = field + mask[:, None] * shift[..., None, None]

    levels = []
    for level in net.generator.encoder(source):
        small_field, small_changes = (
            F.interpolate(x, level.shape[-1], mode=settings.field_resize) for x in (field, changes)
        )
        levels.append(torch.cat([warp(level, small_field.permute(0, 2, 3, 1)), small_changes], 1))
    return net.generator.head(net.generator.refine(decode(net.generator.decoder, levels))).sigmoid(), levels[0][:, :3]


def criticise(net, picture, maps):
    outputs, features = [picture], torch.cat([picture, maps], 1)
    for index, (conv, norm, _, _) in enumerate(net.critic.blocks):
        features = F.instance_norm(conv(features), weight=norm.weight, bias=norm.bias) if index else conv(features)
        outputs.append(features := F.avg_pool2d(F.leaky_relu(features, 0.2), 2))
    return outputs, net.critic.head(features)


def objectives(net, pairs):
    source, truth = pairs.unbind(1)
    own, driving = zip(*(part.chunk(2) for part in detect(net, torch.cat([source, truth]))), strict=True)
    made, warped = generate(net, source, own, driving)
    maps = render(net, *driving, net.settings.size)
    (fake, score), (real, _) = criticise(net, made, maps), criticise(net, truth, maps)
    weights = [10] * net.settings.critic_blocks + [1]
    total = sum(weight * (a - b).abs().mean() for weight, a, b in zip(weights, fake, real, strict=True))
    total = total + (1 - score).square().mean() + net.settings.warp_weight * (warped - truth).abs().mean()
    fake_score, real_score = (criticise(net, picture.detach(), maps.detach())[1] for picture in (made, truth))
    return {"animator": total, "critic": ((1 - real_score).square() + fake_score.square()).mean()}
