"""`frameloom.train`"""

from collections.abc import Mapping
from typing import Any

from ..errors import UserError
from ..runs.result import TrainResult
from .call import Place, given
from .process import in_own_process, rehearsable
from .settings import DryRun, configure, rehearse, run_request


@rehearsable
@in_own_process
def train(
    preset: str = "",
    *,
    data: Place,
    name: str = "",
    steps: int | None = None,
    config: Place | Mapping[str, Any] | None = None,
    workers: int | str | None = None,
    init_from: Place | None = None,
    storage: Place | None = None,
    compile: bool = False,
    micro_batch: int | None = None,
    checkpoint_every: int | None = None,
    profile: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> TrainResult | DryRun:
    """Train a preset and register the model. Run it again to resume.

    Args:
        preset: One of `frameloom presets`. It comes first, unless `config` names it.
        data: The dataset: a path or URL, with @VERSION for an earlier version.
        name: Names the run and the registered model. By default, the preset's name.
        steps: Length of the run. By default, the preset's.
        config: A YAML file of settings. They replace the preset's, and those given here replace them.
        workers: Training processes: N, or MIN:MAX for as many as can be had. By default, one for each free GPU; one
            for a small preset, or without GPUs.
        init_from: A model to start from, such as models:/NAME/latest. `none` turns off a preset's own.
        storage: Path or URL for checkpoints. By default FRAMELOOM_STORAGE, or else FRAMELOOM_HOME.
        compile: Run the networks through torch.compile. It is meant for GPUs, and adds minutes to the start.
        micro_batch: The most clips that a worker takes in one pass. Fewer need less memory, and only batch norm
            notices.
        checkpoint_every: Steps between checkpoints. By default, about a minute's worth.
        profile: Record three early steps with PyTorch's profiler, and log them to MLflow under profile/.
        dry_run: Check the settings and the data, give the configuration, and stop.
        **settings: The preset's other fields, such as `lr=1e-3`, `batch_size=8` or `model={"beta": 1e-4}`.
            `frameloom train PRESET --help` explains them.
    """
    configured = configure(preset, config, settings | given(steps=steps))
    if checkpoint_every is not None and checkpoint_every < 1:
        raise UserError("--checkpoint-every must be at least 1.")
    request = run_request(
        configured,
        data,
        name,
        workers,
        init_from,
        storage,
        compiled=compile,
        micro_batch=micro_batch,
        checkpoint_every=checkpoint_every,
        profiled=profile,
    )
    if dry_run:
        from ..datasets.dataset import open_dataset
        from ..runs.request import check_run

        request, dataset, *_ = check_run(request, open_dataset(data))
        return rehearse(request, dataset, {})
    from ..cluster.train import train

    return train(request)
