"""One detection taken apart: where its score came from, and which labels it is most like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from PIL import Image
from torch import Tensor

from detect.boxes import enlarge, place
from detect.drawing.canvas import WHITE, Canvas
from detect.drawing.detections import paint_detections
from detect.drawing.gallery import PANEL_PX, Figure
from detect.drawing.sheet import sheet
from detect.features import FeatureMap
from detect.scenes import Scene
from detect.structures import Detections

CELLS_KEY = (
    "Orange cells raise the score and blue ones lower it, in proportion to their colour. "
    "The white box was scored, with a margin around it."
)


@dataclass(frozen=True)
class Evidence:
    """`contributions.sum() + bias` is the detection's score."""

    contributions: Tensor
    """(K,) each element's pooled responses times their SVM weights, over all regions."""
    bias: float
    """What no element adds: the SVM's bias, and `Detections.adjustments`."""
    strongest: Tensor
    """(up to 20,) the elements that add the most, strongest first."""
    boxes: Tensor
    """(up to 20, 4) where each fired, in the region where it adds the most."""


@dataclass(frozen=True)
class CellMap:
    """`contributions.sum() + bias` is the detection's score."""

    contributions: Tensor
    """(H, W) what each cell of the feature map adds."""
    bias: float
    """What no cell adds: the model's bias, what the boxes around it adjusted, and the share of
    pooled regions that lie beyond the image."""
    box: Tensor
    """(4,) the part of the image that the cells tile."""

    @classmethod
    def of(cls, maps: Sequence[FeatureMap], bias: float, scene: Scene) -> Self:
        """The sum of some results of `cell_contributions`, in the photo's pixels."""
        own, beyond = torch.stack([one.values for one in maps]).sum(0).cpu().unbind(2)
        return cls(own, bias + float(beyond.sum()), torch.tensor(maps[0].extent) / scene.scale)

    def panel(self, image: Image.Image, one: Detections) -> Figure:
        assert one.proposals is not None
        canvas = close_up(image, one)
        canvas.heat(self.contributions, self.box.tolist())
        canvas.box(one.proposals[0].tolist(), WHITE, thin=True)
        caption = f"Where the score came from\n{balance_sheet(self.contributions, self.bias)}"
        return Figure(canvas.finish(), caption)


@dataclass(frozen=True)
class Neighbour:
    """A labelled training object that looks like the detection."""

    file: str
    """Its image's path below the training data's root."""
    box: Tensor
    """(4,) in that image's pixels."""
    similarity: float
    """From -1 to 1."""
    picture: Image.Image

    @property
    def panel(self) -> Figure:
        x, y = self.box[:2].tolist()
        return Figure(self.picture, f"Labelled in {self.file}\nat x {x:.0f}, y {y:.0f}")


@dataclass(frozen=True)
class Explanation:
    """One detection, taken apart. It draws itself in a notebook."""

    caption: str
    panels: list[Figure]
    """The detection, then any map of `cells`, then the method's own."""
    key: str
    """How to read the panels."""
    cells: CellMap | None = None
    """With average pooling: each cell's share of the score."""
    neighbours: tuple[Neighbour, ...] = ()
    """The training objects of its class that are most like it, most alike first."""
    exemplar: int | None = None
    """`arpool`: the exemplar that adds the most to the score."""
    parts: Tensor | None = None
    """`arpool`: the (P, S, S) bool parts that it pooled, to stretch over the box."""
    evidence: Evidence | None = None
    """`midlevel`: each element's share of the score, with boxes in the image's pixels."""

    @cached_property
    def picture(self) -> Image.Image:
        """The caption, the panels, the neighbours and the key."""
        rows = self.panels, [one.panel for one in self.neighbours]
        return sheet(self.caption, rows, self.key)

    def with_terms(self, terms: Tensor | None, image: Image.Image, one: Detections) -> Self:
        """With some of the cells' bias moved to the (H, W) cells that it came from."""
        if (
            (cells := self.cells) is None
            or terms is None
            or terms.shape != cells.contributions.shape
        ):
            return self
        cells = CellMap(
            cells.contributions + terms.cpu(), cells.bias - float(terms.sum()), cells.box
        )
        first, _, *others = self.panels
        return replace(self, cells=cells, panels=[first, cells.panel(image, one), *others])

    def citing(self, neighbours: tuple[Neighbour, ...]) -> Self:
        key = f"{self.key} The labelled objects are those of its class that are most like it."
        return replace(self, neighbours=neighbours, key=key)

    def moved(self, x: float, y: float) -> Self:
        """With its boxes `x` to the right and `y` down: from a tile's pixels to the image's."""
        shift, cells, evidence = torch.tensor([x, y, x, y]), self.cells, self.evidence
        return replace(
            self,
            cells=cells and replace(cells, box=cells.box + shift),
            evidence=evidence and replace(evidence, boxes=evidence.boxes + shift),
        )

    def _repr_png_(self) -> bytes | None:
        return self.picture._repr_png_()


def scored_boxes(one: Detections, scene: Scene) -> list[tuple[Tensor, float]]:
    """Each box that a detection was scored on, in the scene and in order, with its weight."""
    assert one.proposals is not None
    box = (one.proposals[0] * scene.scale).to(scene.device)
    if one.earlier is None:
        return [(box, 1.0)]
    weight = float(one.earlier[0, 4])
    return [(place(one.earlier[0, :4].to(box.device), box), weight), (box, 1 - weight)]


def adjustment(one: Detections) -> float:
    return 0.0 if one.adjustments is None else float(one.adjustments)


def headline(one: Detections) -> str:
    confidence = "" if one.confidences is None else f", confidence {float(one.confidences):.2f}"
    return f"{one.names[0]}{confidence}, score {float(one.scores):.2f}"


def balance_sheet(contributions: Tensor, bias: float) -> str:
    gains, losses = contributions.clamp(min=0).sum(), contributions.clamp(max=0).sum()
    return f"{gains:.2f} for, {losses.abs():.2f} against, bias {bias:+.2f}"


def close_up(image: Image.Image, one: Detections) -> Canvas:
    """A panel that shows a detection with all the context that is pooled."""
    return Canvas.close_up(image, enlarge(one.boxes[0], 1.2).tolist(), (PANEL_PX, PANEL_PX))


def detection_panel(image: Image.Image, one: Detections) -> Figure:
    paint_detections(canvas := close_up(image, one), one, transfer=True)
    has_keypoints = one.keypoints is not None and one.keypoints.any()
    shown = " and ".join(["mask"] * (one.masks is not None) + ["keypoints"] * bool(has_keypoints))
    return Figure(canvas.finish(), f"The detection, with its {shown}" if shown else "The detection")
