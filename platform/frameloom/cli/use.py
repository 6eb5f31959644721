"""`frameloom generate`, `interpolate`, `animate` and `view`"""

import importlib
from typing import TYPE_CHECKING

from ..config import threads
from .common import emit, parse

if TYPE_CHECKING:
    from ..models.contract import VideoModel


def main(command: str, argv: list[str]) -> None:
    use = importlib.import_module(f"..uses.{command}", __package__)
    arguments = parse(use.Arguments, argv, command)

    def load() -> "VideoModel":
        from ..tracking.loading import load

        model = load(arguments.model, command=command)
        import torch

        from ..models.tensors import tune_host

        tune_host()
        torch.set_num_threads(threads(torch.get_num_threads()))
        return model

    done = use.run(arguments, load)
    emit(done.facts, done.text, as_json=arguments.json)
