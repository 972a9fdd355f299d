"""What a head is: the part of a detector that is particular to its method."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from PIL import Image
from torch import Tensor

from detect.drawing.gallery import Gallery
from detect.linear import Linear
from detect.parts import Part
from detect.scenes import Scene
from detect.structures import Detections


@dataclass(frozen=True)
class Evidence:
    """`contributions.sum() + bias` is the detection's score."""

    contributions: Tensor
    """(K,) each element's pooled responses times their SVM weights, over all regions."""
    bias: float
    """What no element adds: the SVM's bias, and any adjustment that suppression made."""
    strongest: Tensor
    """(up to 20,) the elements that add the most, strongest first."""
    boxes: Tensor
    """(up to 20, 4) where each fired, in the region where it adds the most."""


@dataclass(frozen=True)
class Explanation:
    """One detection, taken apart. It draws itself in a notebook."""

    picture: Image.Image
    caption: str
    exemplar: int | None = None
    """`arpool`: the exemplar that explains the detection."""
    parts: Tensor | None = None
    """`arpool`: its (P, S, S) bool parts, to stretch over the detection's box."""
    evidence: Evidence | None = None
    """`midlevel`: each element's share of the score, with boxes in the image's pixels."""

    def moved(self, x: float, y: float) -> Self:
        """With its boxes `x` to the right and `y` down: from a tile's pixels to the image's."""
        if self.evidence is None:
            return self
        boxes = self.evidence.boxes + self.evidence.boxes.new_tensor([x, y, x, y])
        return replace(self, evidence=replace(self.evidence, boxes=boxes))

    def _repr_png_(self) -> bytes | None:
        return self.picture._repr_png_()


class Scorer:
    """A head at work on one scene. It keeps what its calls share, such as response maps."""

    scene: Scene

    def candidates(self) -> Detections:
        """The scored proposals that are worth refining."""
        raise NotImplementedError

    def apply(self, model: Linear, found: Detections) -> Tensor:
        """(N, K) outputs of a model on the features that the head has for box regression."""
        raise NotImplementedError

    def score(self, found: Detections) -> Tensor:
        """(N,) the score of any boxes for their own classes."""
        raise NotImplementedError

    def annotate(self, found: Detections) -> Detections:
        """Add what the method knows of the final detections, such as masks."""
        return found


class Head(Part):
    title: ClassVar[str]
    explanation_key: ClassVar[str]
    """What the pictures from `explain` show."""
    matches: ClassVar[bool] = False
    """Whether it narrows the proposals before scoring. The recall of that step is then reported."""

    classes: tuple[str, ...]

    def forward(self, scene: Scene) -> Scorer:
        raise NotImplementedError

    def explain(self, scene: Scene, image: Image.Image, one: Detections) -> Explanation:
        """Why one detection, in the pixels of the original `image`, was made."""
        raise NotImplementedError

    def galleries(self) -> list[Gallery]:
        """Pictures of what it has learned."""
        return []

    def exemplar_counts(self) -> list[int]:
        """For each class, if it `matches` proposals to exemplars."""
        return []
