"""Masks and keypoints from a backbone's map, for the detections of either method."""

from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import chunk_size
from detect.features import FeatureMap
from detect.model.keypoints import KeypointMatcher
from detect.model.masks import MASK_CELLS, Segmenter
from detect.parts import Part
from detect.scenes import Scene
from detect.structures import Detections

DIMENSIONS = 128


class CellWhitening(Part, kind="cell_whitening"):
    mean: Tensor
    directions: Tensor
    """(C, D)"""

    @classmethod
    def fit(cls, cells: Tensor) -> Self:
        """Whiten the top principal directions, adding a tenth of the mean variance to each."""
        cells = F.normalize(cells.float())
        variances, directions = torch.linalg.eigh(cells.T.cov(correction=0))
        gains = (variances + 0.1 * variances.mean() + 1e-9).rsqrt()
        return cls(cells.mean(0), (directions * gains)[:, -DIMENSIONS:].contiguous())

    def forward(self, cells: Tensor) -> Tensor:
        """(..., D) unit vectors."""
        centred = F.normalize(cells.float(), dim=-1) - self.mean
        return F.normalize(centred @ self.directions, dim=-1)


class DenseTransfer(Part, kind="dense_transfer"):
    whitening: CellWhitening
    masks: Segmenter
    keypoints: KeypointMatcher | None
    least_confidence: float = 0.05
    """An image has hundreds of weaker boxes, which are not worth the time. They keep what the head
    gave them, or else get the filled box and the class's mean pose."""

    def forward(self, found: Detections, scene: Scene, confident: Tensor) -> Detections:
        """`confident` says which detections are shown by default, whatever their confidence."""
        assert found.confidences is not None
        masks, keypoints = found.masks, found.keypoints
        if masks is None:
            masks = confident.new_ones(len(found), MASK_CELLS, MASK_CELLS)
        if keypoints is None and self.keypoints is not None:
            keypoints = self.keypoints.mean_pose(found.boxes, found.labels)
        rows = (confident | (found.confidences >= self.least_confidence)).nonzero()[:, 0]
        if len(rows):
            level, image = scene.pyramid()[0], scene.image() / 255
            whitened = FeatureMap(self.whitening(level.values), level.extent)
            for some in rows.split(chunk_size(rows.device, 2**21, 2**24)):
                boxes, labels = found.boxes[some], found.labels[some]
                masks = masks.index_copy(0, some, self.masks(whitened, image, boxes, labels))
                if self.keypoints is not None and keypoints is not None:
                    matched = self.keypoints(whitened, boxes, labels)
                    keypoints = keypoints.index_copy(0, some, matched)
        return replace(found, masks=masks, keypoints=keypoints)
