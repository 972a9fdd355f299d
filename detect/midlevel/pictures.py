"""What elements look like. A model keeps these, so that it can explain itself anywhere."""

from PIL import Image
from torch import Tensor
from torchvision.utils import make_grid

from detect.drawing.canvas import to_pil
from detect.drawing.gallery import Figure, Gallery, side_by_side
from detect.parts import Part

ROLES = "most for", "next most for", "most against"


class Pictures(Part, kind="element_pictures"):
    averages: Tensor
    """(K, 3, 32, 32) uint8, the mean of each element's top ten firings."""
    shown: Tensor
    """(C, 3) each class's two most positive elements and its most negative one, as in Figure 3."""
    firings: Tensor
    """(C, 3, M, 3, 64, 64) uint8, the top firings of those elements."""

    def galleries(self, classes: tuple[str, ...], element_labels: Tensor) -> list[Gallery]:
        def strip(element: Tensor, firings: Tensor) -> Image.Image:
            size, bicubic = (firings.shape[-1],) * 2, Image.Resampling.BICUBIC
            average = to_pil(self.averages[element]).resize(size, bicubic)  # type: ignore[arg-type]
            return side_by_side([average, *map(to_pil, firings)])

        weighted = [
            Figure(strip(k, firings), f"{role} {name}\nmined from {classes[element_labels[k]]}")
            for name, elements, own in zip(classes, self.shown, self.firings)
            for role, k, firings in zip(ROLES, elements, own)
        ]
        sheets = [
            Figure(to_pil(make_grid(self.averages[element_labels == k][:24], pad_value=255)), name)
            for k, name in enumerate(classes)
        ]
        text = (
            "The elements that count most for and most against each class in its SVM. "
            "First an element's average image, then its three best firings in training."
        )
        return [
            Gallery("Elements with the largest weights", text, weighted),
            Gallery("Top-ranked elements", "The average images of each class's first.", sheets),
        ]
