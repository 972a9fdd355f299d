"""One class for each object."""

from typing import Self

import torch
from torch import Tensor

from detect.boxes import iou
from detect.devices import chunk_size
from detect.parts import Part
from detect.structures import Dataset, Detections

SHARING = 0.02
"""Two classes share boxes if this much of the rarer one does. Less is taken for slips."""


class Exclusion(Part, kind="exclusion"):
    """Of two detections with nearly the same box and different classes, keep the more confident.

    It runs after the thresholds, so a detection that is not shown never removes one that is.
    """

    rivals: Tensor
    """(C, C) bool, whether two classes exclude each other."""
    iou: float = 0.6
    """Boxes that overlap by more are the same object."""

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        """All classes are rivals, but for pairs that share boxes in the labels."""
        count = len(dataset.classes)
        shared, objects = torch.zeros(count, count), torch.zeros(count)
        exclusion = cls(torch.ones(count, count, dtype=torch.bool).fill_diagonal_(False))
        for sample in dataset:
            boxes, labels = sample.boxes[~sample.crowd], sample.labels[~sample.crowd]
            first, second = (iou(boxes, boxes) > exclusion.iou).nonzero().T
            shared.index_put_((labels[first], labels[second]), torch.tensor(1.0), accumulate=True)
            objects += labels.bincount(minlength=count)
        exclusion.rivals &= shared <= SHARING * objects.minimum(objects[:, None])
        return exclusion

    def forward(self, found: Detections) -> Detections:
        """In a tie, the earlier class wins."""
        assert found.confidences is not None
        confidences = found.confidences
        rivals = self.rivals.to(found.labels.device)[:, found.labels]

        def lose(boxes: Tensor, labels: Tensor, own: Tensor) -> Tensor:
            ties = (own[:, None] == confidences) & (labels[:, None] > found.labels)
            weaker = rivals[labels] & ((own[:, None] < confidences) | ties)
            return (weaker & (iou(boxes, found.boxes) > self.iou)).any(1)

        step = chunk_size(rivals.device, len(found), 2**20)  # A large photo has thousands.
        pieces = (rows.split(step) for rows in (found.boxes, found.labels, confidences))
        return found[~torch.cat([lose(*piece) for piece in zip(*pieces)])]
