"""What the authors' training script saves: five networks, their optimisers, and its arguments as `opt`."""

from collections.abc import Mapping
from typing import Any

from ...errors import UserError
from ..published import Layout

NAMES: dict[str, str | tuple[str, ...]] = {
    "encoder.convs.4": "encoder/c5.0",
    "encoder.norms.4": "encoder/c5.1",
    "decoder.first": "decoder/upc1.0",
    "decoder.norms.0": "decoder/upc1.1",
    "decoder.convs.3": "decoder/upc5.0",
    "predictor.head": "frame_predictor/output.0",
    "posterior.head": ("posterior/mu_net", "posterior/logvar_net"),
    "prior.head": ("prior/mu_net", "prior/logvar_net"),
}
for i in range(4):
    NAMES |= {f"encoder.convs.{i}": f"encoder/c{i + 1}.main.0", f"encoder.norms.{i}": f"encoder/c{i + 1}.main.1"}
for i in range(2, 5):
    NAMES |= {f"decoder.convs.{i - 2}": f"decoder/upc{i}.main.0", f"decoder.norms.{i - 1}": f"decoder/upc{i}.main.1"}
for coder in ("encoder", "decoder"):  # of skeletons
    NAMES[f"{coder}.head"] = f"{coder}/fc3"
    for part, theirs in {"short": "shortcut", "long": "long_path", "norm": "norm"}.items():
        NAMES |= {f"{coder}.first.{part}": f"{coder}/fc1.{theirs}", f"{coder}.second.{part}": f"{coder}/fc2.{theirs}"}
for ours, theirs in {"predictor": "frame_predictor", "posterior": "posterior", "prior": "prior"}.items():
    NAMES[f"{ours}.embed"] = f"{theirs}/embed"
    for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
        NAMES |= {f"{ours}.lstm.{kind}_l{i}": f"{theirs}/lstm.{i}.{kind}" for i in range(2)}

WIDTHS = {"g_dim": "code", "z_dim": "latent", "rnn_size": "lstm"}
LOSSES = {"beta": "beta", "weight_cpc": "alpha_cpc", "weight_align": "alpha_align", "skip_prob": "p_skip"}
FIXED = {"n_past": 1, "last_frame_skip": False}
FIXED |= {"prior_rnn_layers": 1, "posterior_rnn_layers": 1, "predictor_rnn_layers": 2}
FIXED_FOR_PICTURES = {"backbone": "dcgan", "image_width": 64}


def _settings(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Grey pictures, colour pictures and skeletons have a preset each, so that choice is left to the preset."""
    opt = entries.get("opt", {})
    if not isinstance(opt, Mapping):
        raise UserError("The file's `opt` does not hold the arguments of its training.")
    for name, value in (FIXED if opt.get("dataset") == "h36m" else FIXED | FIXED_FOR_PICTURES).items():
        if opt.get(name, value) != value:
            raise UserError(f"The file was trained with {name} {opt[name]}. Frameloom's network has only {value}.")
    return {f"model.{ours}": opt[theirs] for theirs, ours in (WIDTHS | LOSSES).items() if theirs in opt}


LAYOUT = Layout(
    presets=("p2p-mnist", "p2p-weizmann", "p2p-human36m"),
    files="It takes one file that https://github.com/yccyenchicheng/p2pvg has saved. No released one is known.",
    terms="The authors give no licence for their code.",
    names=NAMES,
    classes=("argparse.Namespace", "torch.optim.adam.Adam"),
    settings=_settings,
    statistics=("mean", "unit"),
    without_statistics="The file holds no statistics of its poses, so to use or fine-tune this model, scale yours to "
    "mean 0 and deviation 3 on each axis. Or import it with --data, whose statistics it then takes.",
)
