import pytest
import torch

from frameloom.evaluation.score import score
from frameloom.training.timeline import timeline
from frameloom.training.trainer import Trainer, new_model


@pytest.fixture
def learn():
    """Trains without Ray, and returns the model with its scores on the test split."""

    def learn(config, dataset):
        model = new_model(config)
        model.prepare(dataset.samples("train"))
        trainer = Trainer(config, model, torch.device("cpu"))
        for stage, steps in timeline(config):
            batches = dataset.clips(stage.clips).batches(config.seed, steps, stage.batch_size, range(stage.batch_size))
            for step, batch in zip(steps, batches, strict=True):
                trainer.step(step, batch)
        protocol = config.protocols()[0]
        clips = dataset.clips(protocol.clips, "test").held_out(protocol.max_clips, protocol.batch_size)
        scores = score(trainer.evaluating(), protocol, clips)
        print({name: own.means() for name, own in scores.items()})
        return model, scores

    return learn
