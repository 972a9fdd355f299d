"""What a detection inherits from its exemplar: mask, parts and keypoints."""

from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from pycocotools import mask as coco_mask
from torch import Tensor

from detect.arpool.parts import over_box
from detect.boxes import place, sides
from detect.parts import Part
from detect.structures import Detections, Sample

PICTURE_PX = 96


def union(parts: Tensor) -> Tensor:
    """The object mask that (P, S, S) parts make up, or the whole box if there is no part."""
    return parts.any(0) | ~parts.any()


class Shapes(Part, kind="shapes"):
    """E exemplars, each relative to its own box."""

    parts: Tensor
    """(E, L, S, S) bool. Unused parts are empty."""
    masks: Tensor
    """(E, S, S) bool: the labelled mask, or else the union of the parts."""
    keypoints: Tensor
    """(E, K, 3) with x and y in fractions of the box."""
    thumbnails: Tensor
    """(E, 3, 96, 96) uint8, padded below and to the right."""
    sizes: Tensor
    """(E, 2) each thumbnail's own height and width."""

    @classmethod
    def of(cls, image: Sample, number: int, parts: Tensor, pixels: Tensor) -> Self:
        """The shape of one object, from its (L, S, S) parts and the pixels of its box."""
        box, labelled = image.boxes[number], image.masks[number]
        mask = union(parts).cpu()
        if labelled is not None:
            mask = over_box(torch.from_numpy(coco_mask.decode(labelled))[None], box)[0]
        points, visible = image.keypoints[number].split([2, 1], 1)
        keypoints = torch.cat([(points - box[:2]) / sides(box), visible], 1)
        size = [max(1, side * PICTURE_PX // max(pixels.shape[1:])) for side in pixels.shape[1:]]
        picture = F.interpolate(pixels[None].cpu(), size, mode="bilinear", antialias=True)[0]
        padded = F.pad(picture, (0, PICTURE_PX - size[1], 0, PICTURE_PX - size[0]))
        fields = parts.cpu(), mask, keypoints, padded, torch.tensor(size)
        return cls(*(field[None] for field in fields))

    def thumbnail(self, exemplar: int) -> Tensor:
        height, width = self.sizes[exemplar].tolist()
        return self.thumbnails[exemplar, :, :height, :width]

    def transfer(self, found: Detections) -> Detections:
        """Fit the mask and the keypoints of each detection's exemplar to its box."""
        assert found.exemplars is not None
        points, visible = self.keypoints[found.exemplars].split([2, 1], 2)
        keypoints = torch.cat([place(points, found.boxes[:, None]), visible], 2) * (visible > 0)
        has_keypoints = self.keypoints.shape[1] > 0
        return replace(
            found, masks=self.masks[found.exemplars], keypoints=keypoints if has_keypoints else None
        )
