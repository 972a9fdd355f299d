"""An image as a detector's parts see it: framed, with its feature maps and proposals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from detect.structures import Regions

if TYPE_CHECKING:
    from detect.features import Extractor, FeatureMap

USUAL_PIXELS, MOST_PIXELS = 190_000, 2_000_000
"""Of a framed image."""


@dataclass(frozen=True)
class Photo:
    """An image before framing."""

    size: tuple[int, int]
    name: str = ""
    """Its file, if it has one."""
    id: str | int | None = None
    """Its id, if it is in a dataset."""
    corner: tuple[int, int] = (0, 0)
    """For a tile, the x and y at which it starts in the file. `size` is then the tile's."""


@dataclass(eq=False)
class Scene:
    """Each piece is computed, or read from the cache, when it is first called for."""

    photo: Photo
    size: tuple[int, int]
    """After framing. All boxes in a scene are in these pixels."""
    device: torch.device
    extractors: Sequence["Extractor"]
    pixels: Callable[[], Tensor]
    """Gives the framed (3, H, W) uint8 image, on the CPU."""
    propose: Callable[["Scene"], Regions]
    extract: Callable[["Scene", int], list["FeatureMap"]]
    pyramids: dict[int, list["FeatureMap"]] = field(default_factory=dict, init=False)
    proposed: Regions | None = field(default=None, init=False)

    @property
    def scale(self) -> Tensor:
        """(4,) on the CPU: the factors that take a box from the photo to the scene."""
        y, x = (framed / original for framed, original in zip(self.size, self.photo.size))
        return torch.tensor([x, y, x, y])

    def image(self) -> Tensor:
        """The pixels, on the device."""
        return self.pixels().to(self.device, non_blocking=True)

    def regions(self) -> Regions:
        if self.proposed is None:
            self.proposed = self.propose(self)
        return self.proposed

    def pyramid(self, extractor: int = 0) -> list["FeatureMap"]:
        """The maps that one of `extractors` gives."""
        extractor %= len(self.extractors)
        if extractor not in self.pyramids:
            self.pyramids[extractor] = self.extract(self, extractor)
        return self.pyramids[extractor]

    def loaded(self) -> Self:
        """Fetch the maps and proposals now, so that the device does not wait for them later."""
        for extractor in range(len(self.extractors)):
            self.pyramid(extractor)
        self.regions()
        return self

    def mirrored(self) -> Self:
        """The scene flipped left to right, without proposals."""
        return replace(
            self,
            pixels=lambda: self.pixels().flip(2),
            propose=lambda _: self.regions()[:0],
            extract=lambda _, n: [self.extractors[n].mirror(level) for level in self.pyramid(n)],
        )
