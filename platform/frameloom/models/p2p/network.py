"""The five modules, and what each of them reads."""

import torch
from torch import Tensor, nn

from .codec import FrameDecoder, FrameEncoder, initialise
from .codec_paper import PaperDecoder, PaperEncoder
from .codec_skeleton import SkeletonDecoder, SkeletonEncoder
from .codec_warp import SmallEncoder, WarpDecoder
from .config import P2PModelConfig
from .recurrent import Recurrent, State


class P2PNetwork(nn.Module):
    """Codes are steps×B×code, and `ticks` are rows of `recurrent.clock`."""

    encoder: FrameEncoder
    decoder: FrameDecoder

    def add_modules(self, settings: P2PModelConfig) -> None:
        self.settings = settings
        code, latent, width = settings.code, settings.latent, settings.width
        if settings.network == "skeleton":
            self.encoder, self.decoder = SkeletonEncoder(code), SkeletonDecoder(code)
        elif settings.network == "warp":
            self.encoder, self.decoder = SmallEncoder(width, code), WarpDecoder(width, code)
        else:
            self.encoder = PaperEncoder(settings.channels, width, code)
            self.decoder = PaperDecoder(settings.channels, width, code)

        small = settings.network == "warp"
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

    def observe(self, codes: Tensor, end: Tensor, ticks: Tensor) -> Tensor:
        """The input of the posterior (given this step's code) and of the prior (given the one before)."""
        return self._timed([codes, end.expand_as(codes)], ticks) if self.settings.descriptor else codes

    def advance(
        self, previous: Tensor, end: Tensor, latents: Tensor, ticks: Tensor, state: State
    ) -> tuple[Tensor, State]:
        """The predicted codes."""
        if self.settings.network == "warp":
            # Shown the true frame before, a small predictor leans on it, and then stumbles over its own output.
            previous = end.expand_as(previous)
        outputs, state = self.predictor(self._timed([previous, latents], ticks), state)
        return outputs.tanh(), state

    def _timed(self, parts: list[Tensor], ticks: Tensor) -> Tensor:
        if self.settings.descriptor:
            parts = [*parts, ticks[:, None, :2].expand(*parts[0].shape[:2], 2)]
        return torch.cat(parts, -1)
