"""What a head is: the part of a detector that is particular to its method."""

from typing import ClassVar

from PIL import Image
from torch import Tensor

from detect.drawing.gallery import Gallery
from detect.linear import Linear
from detect.model.explanation import Explanation
from detect.parts import Part
from detect.scenes import Scene
from detect.structures import Detections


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
    matches: ClassVar[bool] = False
    """Whether it narrows the proposals before scoring. The recall of that step is then reported."""
    transfers: ClassVar[bool] = False
    """Whether its detections have masks, and keypoints where the training labels had any."""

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
