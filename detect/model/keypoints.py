"""Keypoints by dense matching against the labelled keypoints of training objects."""

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import enlarge, place
from detect.features import FeatureMap
from detect.model.masks import sample_grid
from detect.parts import Part

GRID, REACH = 24, 1.1
"""Points a side, over the box enlarged so many times."""
STIFFNESS, VOTERS, TEMPERATURE = 0.5, 5, 0.015


class KeypointMatcher(Part, kind="keypoint_matcher"):
    """The K keypoints of M training objects of each of C classes. Padding is not `labelled`.

    A point of a box matches a labelled keypoint by the cosine of their features, less `STIFFNESS`
    times the squared distance between their places in their boxes. The best `VOTERS` matches are
    averaged, and the keypoint is the soft maximum over the box.
    """

    classes: list[int]
    """The label of each class that has keypoints."""
    features: Tensor
    """(C, K, M, D) float16, whitened and of unit length."""
    places: Tensor
    """(C, K, M, 2) in fractions of the box."""
    labelled: Tensor
    """(C, K, M) bool"""

    def mean_pose(self, boxes: Tensor, labels: Tensor) -> Tensor:
        """(N, K, 3) with a visibility of 1, or zeros for a keypoint that was never labelled."""
        counts = self.labelled.sum(2, keepdim=True)
        means = (self.places * self.labelled[..., None]).sum(2) / counts.clamp(min=1)
        is_class = labels[:, None] == labels.new_tensor(self.classes)
        own = is_class.byte().argmax(1)
        visible = (counts[own] > 0) & is_class.any(1)[:, None, None]
        return F.pad(place(means[own], boxes[:, None]), (0, 1), value=1) * visible

    def forward(self, whitened: FeatureMap, boxes: Tensor, labels: Tensor) -> Tensor:
        """(N, K, 3), as from `mean_pose`."""
        steps = ((torch.arange(GRID, device=boxes.device) + 0.5) / GRID - 0.5) * REACH + 0.5
        grid, keypoints = torch.cartesian_prod(steps, steps).flip(1), self.mean_pose(boxes, labels)
        for own, label in enumerate(self.classes):
            if not len(rows := (labels == label).nonzero()[:, 0]):
                continue
            points = F.normalize(sample_grid(whitened, enlarge(boxes[rows], REACH), GRID), dim=2)
            costs = STIFFNESS * (grid[:, None, None] - self.places[own]).square().sum(3)
            cosines = torch.einsum("npd,kmd->npkm", points, self.features[own].float())
            # Padding is among the best only where too few are labelled, and then adds a constant.
            matches = (cosines - costs).where(self.labelled[own], -4)
            votes = matches.topk(min(VOTERS, matches.shape[3]), sorted=False).values.sum(3)
            votes /= self.labelled[own].sum(1).clamp(1, VOTERS)
            places = (votes / TEMPERATURE).softmax(1).mT @ grid
            keypoints[rows, :, :2] = place(places, boxes[rows, None]) * keypoints[rows, :, 2:]
        return keypoints
