"""Camera moves over smooth textures, and the Video Autoencoder's losses written the plain way."""

import numpy as np
import torch
import torch.nn.functional as F

from frameloom.fields import with_fields
from frameloom.models.catalog import preset
from frameloom.models.layers.voxels import pose_matrix
from frameloom.models.tensors import to_uint8

from .camera_moves import camera_move
from .models import stirred
from .moving import texture


def picture(seed):
    return to_uint8(texture(np.random.default_rng(seed), 128, 128))[0]


def move(frames, seed=0, **more):
    return camera_move(picture(seed), frames, np.random.default_rng(seed), **more)


def model_of(name, spread=0.02, **settings):
    return stirred(with_fields(preset(name), {key.replace("__", "."): v for key, v in settings.items()}), spread)


def plain_move(volumes, poses):
    grid = F.affine_grid(pose_matrix(poses)[:, :3], volumes.shape, align_corners=False)
    return F.grid_sample(volumes, grid, align_corners=False)


def plain_render(renderer, volumes):
    for layer in (renderer.refine1, renderer.refine2):
        volumes = F.leaky_relu(F.conv3d(volumes, layer.weight, layer.bias, padding=1))
    flat = F.leaky_relu(F.conv2d(volumes.flatten(1, 2), renderer.mix.weight, renderer.mix.bias))
    for layer in (renderer.up1, renderer.up2):
        flat = F.leaky_relu(F.conv_transpose2d(flat, layer.weight, layer.bias, 2, 1))
    return F.conv_transpose2d(flat, renderer.out.weight, renderer.out.bias, 1, 1)


def plain_encode(encoder, pictures):
    volumes = encoder.trunk(pictures)
    volumes = volumes.reshape(len(pictures), -1, 8, *volumes.shape[-2:])
    for layer in (encoder.up1, encoder.up2):
        volumes = F.leaky_relu(F.conv_transpose3d(volumes, layer.weight, layer.bias, 2, 1))
    return volumes


def plain_losses(model, clips, shares):
    """One frame at a time. As in the authors' code, first frames are encoded as one batch, the rest as another."""
    scene, frames = model.scene, clips.unbind(1)
    volumes = [plain_encode(scene.encoder, frames[0])]
    volumes += plain_encode(scene.encoder, torch.cat(frames[1:])).split(len(clips))
    views = [plain_move(volumes[0], scene.trajectory(frames[0], frame)) for frame in frames]
    made = torch.stack([plain_render(scene.renderer, view) for view in views], 1).flatten(0, 1)
    carried, consistency = volumes[0], 0
    for k in range(1, len(frames)):
        carried = plain_move(carried, scene.trajectory(frames[k - 1], frames[k]))
        consistency += (carried - volumes[k]).abs().mean() / (len(frames) - 1)
    truth, shares = clips.flatten(0, 1), shares.view(-1, 1, 1, 1).double()
    generator = 10 * (made - truth).abs().mean() + consistency - 0.01 * model.critic(made).mean()
    mixed = (shares * truth + (1 - shares) * made.detach()).requires_grad_()
    (slope,) = torch.autograd.grad(model.critic(mixed).sum(), mixed, create_graph=True)
    real, penalty = model.critic(truth), (slope.flatten(1).norm(dim=1) - 1).square().mean()
    critic = model.critic(made.detach()).mean() - real.mean() + 0.001 * real.square().mean() + 10 * penalty
    return {"scene": generator, "critic": critic}
