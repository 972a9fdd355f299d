"""Why detections fail, after Hoiem et al., "Diagnosing Error in Object Detectors" (2012)."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from detect.evaluation.curves import Curve
from detect.evaluation.matching import Matches, percent
from detect.evaluation.tables import overlaps

NEAR_IOU = 0.1
SIZES = {"XS": 0.1, "S": 0.3, "M": 0.7, "L": 0.9, "XL": 1.0}
"""Where each size ends, as a quantile of the box areas in a class."""

_ANIMALS = {"bird", "cat", "cow", "dog", "horse", "sheep", "bear", "elephant", "giraffe", "zebra"}
_AIRCRAFT = {"aeroplane", "airplane"}
_SIMILAR = (  # VOC's groups, with COCO's spellings and its further animals and vehicles.
    _ANIMALS | {"person"},
    _AIRCRAFT | {"bicycle", "boat", "bus", "car", "motorbike", "motorcycle", "train", "truck"},
    {"chair", "diningtable", "dining table", "sofa", "couch"},
    _AIRCRAFT | {"bird"},
)


class Outcome(IntEnum):
    """A false detection takes the first of the four kinds of error that fits it."""

    CORRECT = 0
    LOCALISATION = 1
    """IoU >= 0.1 with an object of its class. Duplicates are among these."""
    SIMILAR = 2
    """IoU >= 0.1 with an object of a similar class."""
    OTHER = 3
    """IoU >= 0.1 with any other object."""
    BACKGROUND = 4
    IGNORED = 5


def diagnose(matches: Matches) -> np.ndarray:
    """(D,) the `Outcome` of each detection."""
    found, objects = matches.detections, matches.objects
    confusions = _confusions(matches.classes)
    outcomes = np.full(len(found), Outcome.BACKGROUND)
    for rows, columns, overlap in overlaps(found, objects):
        kinds = confusions[found.labels[rows, None], objects.labels[columns]]
        outcomes[rows] = np.where(overlap >= NEAR_IOU, kinds, Outcome.BACKGROUND).min(1)
    outcomes[~matches.false] = Outcome.IGNORED
    outcomes[matches.correct] = Outcome.CORRECT
    return outcomes


def top_detections(matches: Matches, label: int) -> np.ndarray:
    """A class's best-scoring detections, as many as it has objects."""
    return matches.ranking(label)[: len(matches.positives(label))]


def outcome_shares(outcomes: np.ndarray) -> dict[str, float]:
    """The percent of detections with each outcome."""
    judged = (kind for kind in Outcome if kind != Outcome.IGNORED)
    return {kind.name.lower(): percent(outcomes == kind) for kind in judged}


def ap_by_size(matches: Matches, label: int) -> dict[str, float]:
    """A class's all-point AP on the objects of each size that it has.

    All false detections count against every size. So that sizes can be compared, precision is
    normalised as if each size had as many objects as the whole class.
    """
    positives, ranking = matches.positives(label), matches.ranking(label)
    areas = matches.objects.areas[positives]
    mid_ranks = sum(np.sort(areas).searchsorted(areas, side) for side in ("left", "right")) / 2
    sizes = np.asarray(np.searchsorted(list(SIZES.values()), mid_ranks / len(areas)))
    correct = matches.correct[ranking]
    found_sizes = np.full(len(ranking), -1)
    found_sizes[correct] = sizes[positives.searchsorted(matches.targets[ranking[correct]])]
    aps = {}
    for size, name in enumerate(SIZES):
        chosen = positives[sizes == size]
        if len(chosen):
            rows = ranking[~correct | (found_sizes == size)]
            scores, weight = matches.detections.scores[rows], len(positives) / len(chosen)
            aps[name] = Curve(scores, matches.correct[rows], len(chosen), weight).all_point_ap()
    return aps


def _confusions(classes: Sequence[str]) -> np.ndarray:
    """(C, C) the kind of error, by the class of a false detection and of an object near it."""
    groups = np.array([[name.casefold() in group for group in _SIMILAR] for name in classes])
    kinds = np.where(groups @ groups.T, Outcome.SIMILAR, Outcome.OTHER)
    np.fill_diagonal(kinds, Outcome.LOCALISATION)
    return kinds
