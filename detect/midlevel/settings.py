"""The settings of Mid-level Elements. `conf/method/midlevel.yaml` describes each."""

from dataclasses import dataclass

from detect.errors import check_choice, check_count, check_flag, check_number
from detect.midlevel.mining import MINERS
from detect.midlevel.pooling import Pooler
from detect.training.heat import is_backbone
from detect.training.method import Method


@dataclass
class Settings(Method):
    default_threshold = -0.3

    pooler: Pooler
    elements: int | str
    localisers: int | str
    ranked: int
    miner: str
    regions: int
    window_cells: int
    dimensions: int
    dilation: float
    overhang: float
    reach: float
    all_levels: bool
    response_threshold: float | None
    positive_iou: float
    negative_iou: float
    positive_weight: float
    C: float
    box_iou: float

    def __post_init__(self) -> None:
        self.check(self.pooler.needs, "hog, fc7, dinov2 or timm")
        check_count("method.elements", self.elements, auto=True)
        check_count("method.localisers", self.localisers, 0, auto=True)
        check_count("method.ranked", self.ranked)
        check_choice("method.miner", self.miner, MINERS)
        check_choice("method.regions", self.regions, (5, 7))
        check_choice("method.window_cells", self.window_cells, range(1, 7))
        check_count("method.dimensions", self.dimensions)
        check_number("method.dilation", self.dilation, 1, 3)
        check_number("method.overhang", self.overhang, 0, 0.9)
        check_number("method.reach", self.reach, 1, 3)
        check_flag("method.all_levels", self.all_levels)
        if self.response_threshold is not None:
            check_number("method.response_threshold", self.response_threshold, -3, 3)
        check_number("method.positive_iou", self.positive_iou, 0.5, 1)
        check_number("method.negative_iou", self.negative_iou, 0.01, 0.5)
        check_number("method.positive_weight", self.positive_weight, 0.01, 100)
        check_number("method.C", self.C, 1e-6, 1e6)
        check_number("method.box_iou", self.box_iou, 0.45, 0.9)

    @property
    def has_quick_folds(self) -> bool:
        """They share the elements, which was measured to do little harm only on a backbone."""
        return is_backbone(self.features)

    def counts(self) -> tuple[int | None, int | None]:
        """Elements and localisers per class, with None for `auto`."""
        elements, localisers = (
            None if n == "auto" else int(n) for n in (self.elements, self.localisers)
        )
        return elements, localisers
