"""What a proposer is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

from detect.errors import InputError
from detect.parts import Part
from detect.scenes import Photo, Scene
from detect.structures import Regions

if TYPE_CHECKING:
    from detect.training.examples import TrainingSet


class Proposer(Part):
    """Gives the boxes that a head scores. A subclass needs only `forward`."""

    reads_maps: ClassVar[bool] = False
    """Whether it uses `scene.pyramid()`. If not, runs with any features share its results."""
    reads_names: ClassVar[bool] = False
    """Whether it uses the photo's name or id. If not, results are cached by the pixels alone."""

    def forward(self, scene: Scene) -> Regions:
        """Ranked regions in the scene's pixels, on any device."""
        raise NotImplementedError

    def batch(self, scenes: Sequence[Scene]) -> list[Regions]:
        """`forward` for each scene. Override it to share work between them."""
        return list(map(self, scenes))

    def adapt(self, pixels: int) -> Self:
        """Settle `auto` values, given the most pixels that a framed image has."""
        return self

    def fit(self, data: "TrainingSet") -> "Proposer":
        """The proposer to store, learned from labelled scenes that have no proposals yet."""
        return self

    def by_fold(self, data: "TrainingSet") -> Sequence["Proposer"]:
        """`fit` without each of the data's folds, and last with all. Override it with `fit`."""
        return [self.fit(data)] * (len(data.image_folds) + 1)

    def like(self, fitted: "Proposer") -> "Proposer":
        """What to fit to a fold, so that it makes the same choices as led to `fitted`."""
        return self

    def open(self, path: str | None) -> Self:
        """The proposer of a stored model, with any file of boxes that the user gives."""
        if path is not None:
            raise InputError("a file of proposals is only for a model trained with proposals=file")
        return self

    def check(self, photos: Sequence[Photo]) -> None:
        """Refuse, before any work starts, photos that it cannot serve."""
