"""The quick look at the `val` split that a run takes now and then."""

from ..datasets.dataset import Dataset
from ..models.contract import VideoModel
from ..training.events import VALIDATION, Event
from .picture import held_out_batches, picture
from .score import MODEL, score


def validate(dataset: Dataset, model: VideoModel, step: int) -> Event:
    batches = held_out_batches(model, dataset, "val")
    means = {name: own.means() for name, own in score(model, model.config.validation(), batches).items()}
    metrics: dict[str, float] = {}
    for predictor, own in means.items():
        prefix = VALIDATION if predictor == MODEL else f"baseline/{predictor}/"
        metrics |= {prefix + name: value for name, value in own.items()}
    return Event(step, metrics, picture(model, batches), model.config.concern(means))
