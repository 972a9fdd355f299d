"""What a raw score means."""

import torch
from torch import Tensor

from detect.parts import Part
from detect.structures import Detections


class Calibration(Part, kind="calibration"):
    thresholds: dict[str, float]
    """For each class, the score from which a detection is worth showing."""

    def confident(self, found: Detections) -> Tensor:
        """Whether each detection reaches its class's threshold."""
        bars = torch.tensor([self.thresholds[name] for name in found.classes])
        return found.scores >= bars[found.labels]
