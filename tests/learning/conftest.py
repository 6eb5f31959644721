import pytest
import torch

from frameloom.evaluation.score import HeldOut, score_protocol
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model


@pytest.fixture
def learn():
    """Trains without Ray, and returns the model with its scores on the test split."""

    def learn(config, dataset, base=None):
        model = new_model(config)
        model.start_from(base) if base else model.prepare(dataset.samples("train"))
        trainer = Trainer(config, model, torch.device("cpu"))
        for stage, steps in timeline(config):
            batches = dataset.clips(stage.clips).batches(config.seed, steps, stage.batch_size, range(stage.batch_size))
            for step, batch in zip(steps, batches, strict=True):
                trainer.step(step, batch)
        scores = score_protocol(trainer.evaluating(), HeldOut(dataset, config.protocols()[0], "test")).scores
        print({name: own.means() for name, own in scores.items()})
        return model, scores

    return learn
