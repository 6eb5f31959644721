"""Training through the whole platform, against the bare loop on a batch in memory and an empty Ray Train job.

    python benchmarks/platform_rate.py DATASET [--preset p2p-small] [--steps 400] [--workers 1] [--init-from MODEL]

DATASET is copied into a SeaweedFS on this machine, which also takes the checkpoints. Each measurement runs in a fresh
process, one at a time. Rates are of the preset's longest stage, between its first tenth and its end.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "infra"))


def steady_part(arguments: argparse.Namespace) -> tuple:
    from frameloom.fields import with_fields
    from frameloom.models.catalog import preset
    from frameloom.training.timeline import timeline

    config = with_fields(preset(arguments.preset), {"steps": arguments.steps})
    stage, steps = max(timeline(config), key=lambda entry: len(entry[1]))
    return config, stage, steps, steps[len(steps) // 10]


def bare(arguments: argparse.Namespace) -> dict[str, float]:
    import torch

    from frameloom import load_model, open_dataset
    from frameloom.config import threads
    from frameloom.models.tensors import tune_host
    from frameloom.training.trainer import Trainer, new_model

    (config, stage, steps, warm), times = steady_part(arguments), {}
    tune_host()
    torch.set_num_threads(threads(config.max_threads))
    trainer = Trainer(config, new_model(config), torch.device("cpu"))
    if arguments.init_from:
        trainer.model.start_from(load_model(arguments.init_from))
    batch = open_dataset(arguments.dataset).clips(stage.clips).batch(0, 0, stage.batch_size)
    for step in steps:
        trainer.step(step, batch)
        times[step] = time.time()
    return {"clips_per_second": stage.batch_size * (steps[-1] - warm) / (times[steps[-1]] - times[warm])}


def platform(arguments: argparse.Namespace) -> dict[str, float]:
    """Logging and checkpoints count in both rates."""
    from frameloom.cli.main import main
    from frameloom.tracking.runs import Run

    heard, add, (_, stage, steps, warm) = [], Run.add, steady_part(arguments)
    Run.add = lambda run, event: (heard.append((time.time(), event)), add(run, event))[1]  # type: ignore[method-assign]
    flags = f"--data s3://bucket/data --storage s3://bucket --steps {arguments.steps} --workers {arguments.workers}"
    assert (
        main(
            [
                "train",
                arguments.preset,
                *flags.split(),
                *["--init-from", arguments.init_from] * bool(arguments.init_from),
            ]
        )
        == 0
    )
    logged = [(at, event) for at, event in heard if warm <= event.step < steps.stop and event.metrics]
    # The loop's own meter, which starts before a validation: so the readings that follow one are left out.
    spans = [
        (now.step - before.step, now.metrics)
        for (_, before), (_, now) in itertools.pairwise(logged)
        if not before.validation
    ]
    seconds = sum(count / metrics["clips_per_second"] for count, metrics in spans)
    (began, first), (ended, last) = logged[0], logged[-1]
    return {
        "first_step_at": next(at for at, event in heard if event.step),
        "steady_clips_per_second": sum(count for count, _ in spans) / seconds,
        "with_validation": stage.batch_size * (last.step - first.step) / (ended - began),
        "data_wait_share": sum(event.metrics["data_wait_share"] for _, event in logged) / len(logged),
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
    parser.add_argument("--init-from", type=os.path.abspath, help="an exported folder")
    parser.add_argument("--only", nargs="+", default=["bare", "platform", "empty"])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(globals()[arguments.child](arguments)))
        sys.exit()
    from services import seaweedfs, upload

    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as keys:
        os.environ.update(keys, FRAMELOOM_HOME=f"{scratch}/home")
        upload(Path(arguments.dataset), "s3://bucket/data")
        for name in arguments.only:
            began, command = time.time(), [sys.executable, *sys.argv, "--child", name]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            figures = json.loads(done.stdout.splitlines()[-1])
            if "first_step_at" in figures:
                figures["seconds_to_first_step"] = figures.pop("first_step_at") - began
            print(name, json.dumps({key: round(value, 4) for key, value in figures.items()}), flush=True)
