"""`Clips.to_torch`"""

from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import Dataset

from ..clips.info import ClipInfo, info_of

if TYPE_CHECKING:
    from ..datasets.loader import Clips


class TorchBatches(Dataset[Any]):
    def __init__(self, clips: "Clips", seed: int, batch_size: int, steps: range, rows: range | None) -> None:
        self.clips, self.seed, self.batch_size, self.steps, self.rows = clips, seed, batch_size, steps, rows

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> Any:
        batch = self.clips.batch(self.seed, self.steps[index], self.batch_size, self.rows)
        if not (info := info_of(batch)):
            return torch.from_numpy(batch)
        columns = dict(zip(ClipInfo._fields, map(list, zip(*info, strict=True)), strict=True))
        return columns | {"clip": torch.from_numpy(batch), "times": torch.tensor(columns["times"], dtype=torch.float64)}
