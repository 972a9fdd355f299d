"""How many exemplars train together, and on how many images at a time."""

import math
from dataclasses import dataclass

import torch

from detect.arpool.exemplars import Exemplars
from detect.arpool.pooling import images_at_once
from detect.arpool.svr import MOST_HARD_NEGATIVES
from detect.features import Extractor, Fc7, Sift
from detect.linear.blockwise import BLOCK_ROWS

BYTES_ON_CPU = 2**31


@dataclass(frozen=True)
class Grouping:
    exemplars: Exemplars
    features: Extractor
    boxes_per_image: int
    """The most that an exemplar learns from, without mirrors."""
    memory: int
    """A GPU's bytes, of which a group's rows take half, or 0 for a CPU."""

    @property
    def row_length(self) -> int:
        per_part = 4096 if isinstance(self.features, Fc7) else self.exemplars.appearance.shape[1]
        return per_part * self.exemplars.layouts.shape[1]

    @property
    def row_bytes(self) -> int:
        if self.memory:  # Dense float16, and the solver's Gram matrices.
            return 2 * self.row_length + 4 * BLOCK_ROWS
        if isinstance(self.features, Sift):  # A part's 600 words, with indices, and one copy.
            return 16 * 600 * self.exemplars.layouts.shape[1]
        return 4 * self.row_length

    def split(self, label: int, images: int) -> list[list[int]]:
        """A class's exemplars, in groups whose rows from so many images fit in memory."""
        rows = 1.5 * images * self.boxes_per_image + MOST_HARD_NEGATIVES
        size = max(1, (self.memory // 2 or BYTES_ON_CPU) // (rows * self.row_bytes))
        own = torch.arange(len(self.exemplars))[self.exemplars.of_class(label)]
        return [group.tolist() for group in own.tensor_split(math.ceil(len(own) / size))]

    def images_at_once(self, group: list[int]) -> int:
        values = len(group) * self.boxes_per_image * self.row_length
        return images_at_once(self.exemplars.labels.device, values)
