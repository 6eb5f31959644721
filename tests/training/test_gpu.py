"""What only a GPU can show. `benchmarks/gpu.py` runs this file on bare PyTorch, so it may use nothing of conftest's."""

import pytest
import torch

from frameloom.models.tensors import without_tf32
from frameloom.training.graphs import Graphs
from frameloom.training.loop import on_device
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model
from support.models import random_batches, stirred
from support.networks import NETWORKS, narrow_vgg
from support.teamwork import assert_two_workers_equal_one

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda", 0)
NAMES = [name for name in NETWORKS if name.endswith(("-tiny", "-base", "bmbc-small", "p2p-mnist"))]
every_family = pytest.mark.parametrize("name", NAMES)


@every_family
@narrow_vgg()
def test_steps_never_wait_and_match_the_cpu(name):
    config = NETWORKS[name]
    stage, steps = timeline(config)[0]
    trainer, host = (Trainer(config, new_model(config), device) for device in (GPU, torch.device("cpu")))
    arrays = list(random_batches(stage, steps[:3], range(stage.batch_size)))
    for step, batch in enumerate(on_device(iter(arrays), GPU)):
        torch.cuda.set_sync_debug_mode("error" if step else "default")  # the first step builds caches
        try:
            terms = trainer.step(step, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.testing.assert_close(terms, host.step(step, arrays[step]), rtol=0.1, atol=1e-2, check_device=False)


@every_family
@narrow_vgg()
@without_tf32()
def test_graphs_give_the_gradients_of_plain_steps(name):
    config = NETWORKS[name].model_copy(update={"batch_size": 4, "steps": 100})
    plain, graphed = (Trainer(config, stirred(config, 0.02).float(), GPU, micro_batch=2) for _ in range(2))
    graphed.graphs = Graphs()
    for stage, steps in timeline(config):
        for step, batch in zip(steps[:4], random_batches(stage, steps, range(stage.batch_size)), strict=False):
            graphed.restore(plain.state())  # a GPU's sums come in any order, and Adam would let the two drift apart
            torch.testing.assert_close(graphed.step(step, batch), plain.step(step, batch), rtol=1e-3, atol=1e-5)
            for update in stage.updates:
                found, expected = (
                    torch.cat([part.flatten() for part in trainer.optimizers[update.name].gradients])
                    for trainer in (graphed, plain)
                )
                assert (found - expected).norm() < 1e-2 * expected.norm()


def test_two_workers_with_fused_batch_norm_equal_one(tmp_path):
    """They share the GPU through gloo. NCCL would need two."""
    assert_two_workers_equal_one(tmp_path, "cuda")
