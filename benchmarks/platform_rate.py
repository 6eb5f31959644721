"""Training through the whole platform, against the bare loop on a batch in memory and an empty Ray Train job.

    python benchmarks/platform_rate.py DATASET [--preset p2p-small] [--steps 400] [--workers 1]

DATASET may be in a bucket. Each measurement runs in a fresh process, one at a time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time


def bare(arguments: argparse.Namespace) -> dict[str, float]:
    import torch

    from frameloom import open_dataset
    from frameloom.fields import with_fields
    from frameloom.models.catalog import preset
    from frameloom.models.tensors import tune_host
    from frameloom.training.trainer import Trainer, new_model

    tune_host()
    config = with_fields(preset(arguments.preset), {"steps": arguments.steps})
    stage, trainer = config.stages()[0], Trainer(config, new_model(config), torch.device("cpu"))
    batch = open_dataset(arguments.dataset).clips(stage.clips).batch(0, 0, stage.batch_size, range(stage.batch_size))
    times = []
    for step in range(arguments.steps):
        trainer.step(step, batch)
        times.append(time.time())
    warm = arguments.steps // 10
    return {"clips_per_second": stage.batch_size * (arguments.steps - warm) / (times[-1] - times[warm - 1])}


def platform(arguments: argparse.Namespace) -> dict[str, float]:
    """By the clock of whoever watches the run: validation, logging and checkpoints on the way all count."""
    from frameloom.cli.main import main
    from frameloom.models.catalog import preset
    from frameloom.tracking.runs import Run

    heard, add = [], Run.add
    Run.add = lambda run, event: (heard.append((time.time(), event)), add(run, event))[1]  # type: ignore[method-assign]
    flags = f"--data {arguments.dataset} --steps {arguments.steps} --workers {arguments.workers}"
    assert main(["train", arguments.preset, *flags.split()]) == 0
    steady = [
        (at, event) for at, event in heard if arguments.steps // 10 <= event.step < arguments.steps and event.metrics
    ]
    (began, first), (ended, last) = steady[0], steady[-1]
    return {
        "first_step_at": next(at for at, event in heard if event.step),
        "clips_per_second": preset(arguments.preset).batch_size * (last.step - first.step) / (ended - began),
        "data_wait_share": sum(event.metrics["data_wait_share"] for _, event in steady) / len(steady),
    }


def empty(arguments: argparse.Namespace) -> dict[str, float]:
    """A stock TorchTrainer with a trivial dataset and model, on the same embedded Ray."""
    from frameloom.cluster.runtime import connect

    def work() -> float:
        import ray.train.torch
        import torch

        torch.optim.Adam(ray.train.torch.prepare_model(torch.nn.Linear(1, 1)).parameters())
        next(iter(ray.train.get_dataset_shard("train").iter_batches(batch_size=1)))
        return time.time()

    with connect(), tempfile.TemporaryDirectory() as folder:
        import ray.data
        import ray.train.torch

        trainer = ray.train.torch.TorchTrainer(
            work,
            datasets={"train": ray.data.range(8)},
            scaling_config=ray.train.ScalingConfig(num_workers=arguments.workers, resources_per_worker={"CPU": 0.25}),
            run_config=ray.train.RunConfig(storage_path=folder),
        )
        return {"first_step_at": trainer.fit().return_value}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--preset", default="p2p-small")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=["bare", "platform", "empty"])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(globals()[arguments.child](arguments)))
        sys.exit()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as home:
            began, command = time.time(), [sys.executable, *sys.argv, "--child", name]
            done = subprocess.run(command, env=os.environ | {"FRAMELOOM_HOME": home}, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        figures = json.loads(done.stdout.splitlines()[-1])
        if "first_step_at" in figures:
            figures["seconds_to_first_step"] = figures.pop("first_step_at") - began
        print(name, json.dumps({key: round(value, 4) for key, value in figures.items()}), flush=True)
