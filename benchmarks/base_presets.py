"""Trains a -base preset, shrunk to a few minutes of one core, and scores it on the test split before and after.

    python benchmarks/base_presets.py PRESET DATASET [--set NAME=VALUE ...] [--sheet sheet.png]

Sizes, widths, batches and lengths are shrunk. Networks, starting weights, losses and learning rates are the preset's.
It fails unless training lowers LPIPS, and the result is below every trivial baseline's.
"""

import argparse
import sys
import time
from dataclasses import replace

import torch
import yaml

import frameloom
from frameloom.evaluation.score import HeldOut, score_protocol
from frameloom.evaluation.validation import write_picture
from frameloom.fields import with_fields
from frameloom.models.catalog import presets
from frameloom.models.tensors import tune_host
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model

VGG, CLIPS = "timm/vgg16.tv_in1k", 24
TRIVIAL = {"repeat", "blend", "cross-fade", "copy"}
# fmt: off
SHRUNK = {
    "p2p-base": {
        "steps": 600, "batch_size": 4, "model.size": "32x48", "model.width": 16, "model.code": 32, "model.lstm": 64,
    },
    "bmbc-base": {"steps": 200, "batch_size": 4, "model.size": "48x64"},
    "monkeynet-base": {
        "steps": 600, "batch_size": 4, "model.size": "32x48", "model.motion_size": "32x48", "model.width": 8,
        "model.max_width": 64, "model.depth": 4, "model.motion_depth": 4, "model.keypoints": 10,
        "model.residual_blocks": 1, "model.critic_blocks": 2, "model.critic_width": 16, "predictor.share": 0,
    },
    "videoae-base": {"steps": 900, "batch_size": 2, "model.size": "32x48", "model.width": 32},
    "videoae4d-base": {"steps": 300, "batch_size": 2, "model.size": "32x48", "model.flow_channels": 32},
}
# fmt: on


def scored(model, dataset):
    """By the protocol of validation, which takes the network alone, but on the test split and with LPIPS."""
    protocol = replace(model.config.validation(), max_clips=CLIPS, lpips=VGG)
    scores = score_protocol(model, HeldOut(dataset, protocol, "test")).scores
    return {name: own.means() for name, own in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=SHRUNK)
    parser.add_argument("dataset")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    parser.add_argument("--sheet", help="A .png for the trained model's results.")
    arguments = parser.parse_args()
    tune_host()
    preset, dataset = presets()[arguments.preset], frameloom.open_dataset(arguments.dataset)
    changes = {name: yaml.safe_load(value) for name, value in (one.split("=") for one in arguments.set)}
    config = with_fields(preset.config, SHRUNK[arguments.preset] | changes)
    model = new_model(config)
    if preset.init_from:
        model.start_from(frameloom.load_model(preset.init_from))
    trainer = Trainer(config, model, torch.device("cpu"))
    before, began = scored(trainer.evaluating(), dataset)["model"], time.process_time()
    for stage, steps in timeline(config):
        batches = dataset.clips(stage.clips).batches(config.seed, steps, stage.batch_size, range(stage.batch_size))
        for step, batch in zip(steps, batches, strict=True):
            terms = trainer.step(step, batch)
            if step % 100 == 0:
                print(step, {name: round(term.item(), 5) for name, term in terms.items()}, file=sys.stderr)
    print(f"{config.steps} steps in {time.process_time() - began:.0f} CPU seconds")
    after = scored(trainer.evaluating(), dataset)
    for name, means in {"before": before, **after}.items():
        if "lpips" in means:
            print(f"{name:18} LPIPS {means['lpips']:.4f}  PSNR {means['psnr']:.2f}")
    if arguments.sheet:
        write_picture(arguments.sheet, model, dataset, "test")
    if after["model"]["lpips"] >= min(before["lpips"], *(after[name]["lpips"] for name in TRIVIAL & after.keys())):
        sys.exit("It did not beat both its start and the trivial baselines.")


if __name__ == "__main__":
    main()
