"""The settings of Adaptive Region Pooling. `conf/method/arpool.yaml` describes each."""

from dataclasses import dataclass

from detect.arpool.pooling import Codes, Pooler
from detect.errors import check_choice, check_count, check_flag, check_number
from detect.features import Extractor, Sift
from detect.training.method import Method


@dataclass
class Settings(Method):
    default_threshold = 0.4

    pooler: Pooler
    N: int
    N_train: int
    crowds: bool
    L: int
    exemplars: int | str
    prefer_labelled: bool
    labelled_masks: bool
    pooling: str
    matching: str
    matching_words: int | str
    matching_root: bool
    part_overlap: float
    whole_box: bool
    context: bool
    true_boxes: bool
    near_misses: int
    most_matches: int | None
    most_negative_images: int | None
    most_hard_negatives: int | None
    mirror: bool
    likeness: float
    vote: bool
    finalists: int
    transfer: str
    C: float
    epsilon: float

    def __post_init__(self) -> None:
        self.check(self.pooler.needs, "sift, fc7, dinov2 or timm")
        for name in ("N", "N_train", "L", "finalists"):
            check_count(f"method.{name}", getattr(self, name))
        for name in ("most_matches", "most_negative_images", "most_hard_negatives"):
            if getattr(self, name) is not None:
                check_count(f"method.{name}", getattr(self, name))
        flags = "crowds", "prefer_labelled", "labelled_masks", "matching_root", "whole_box"
        for name in (*flags, "context", "true_boxes", "mirror", "vote"):
            check_flag(f"method.{name}", getattr(self, name))
        for name in ("part_overlap", "likeness", "epsilon"):
            check_number(f"method.{name}", getattr(self, name), 0, 1)
        check_count("method.exemplars", self.exemplars, auto=True)
        check_count("method.matching_words", self.matching_words, auto=True)
        check_count("method.near_misses", self.near_misses, 0)
        check_choice("method.transfer", self.transfer, ("pose", "score"))
        check_choice("method.pooling", self.pooling, ("region", "spm", "both"))
        check_choice("method.matching", self.matching, ("features", "sift"))
        check_number("method.C", self.C, 1e-6, 1e6)

    def extractors(self) -> list[Extractor]:
        if self.matching == "sift" and Codes.needs not in self.features.provides:
            return [self.features, Sift(words=self.matching_words, root=self.matching_root)]
        return [self.features]

    def matcher(self) -> Pooler:
        """The pooler for clustering and matching, which read the last of the extractors."""
        return Codes() if len(self.extractors()) > 1 else self.pooler.coarse()
