"""One class for each object."""

from typing import Self

import torch
from torch import Tensor

from detect.boxes import iou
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
        assert found.confidences is not None
        labels, confidences = found.labels, found.confidences

        def loses(rows: Tensor) -> Tensor:
            label, confidence = labels[rows, None], confidences[rows, None]
            rivals = self.rivals.to(labels.device)[labels[rows]][:, labels]
            beaten = (confidence < confidences) | (confidence == confidences) & (label > labels)
            return (rivals & beaten & (iou(found.boxes[rows], found.boxes) > self.iou)).any(1)

        # In blocks, since a tiled image can have too many detections to compare all at once.
        blocks = torch.arange(len(found), device=labels.device).split(256)
        return found[~torch.cat([loses(rows) for rows in blocks])]
