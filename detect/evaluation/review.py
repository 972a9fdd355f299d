"""Labels that seem wrong or missing, by predictions of models that did not learn from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torchvision.ops import box_iou, nms

from detect.boxes import share_inside
from detect.data.text import some
from detect.evaluation.curves import Curve
from detect.evaluation.matching import MATCH_IOU, Matches, match
from detect.structures import Dataset, Detections, Sample

LEAST_CERTAINTY = 0.1
APART_IOU = 0.3
"""Below this overlap, a detection shows something other than a labelled object."""
LOOSE_WEIGHT, UNSEEN_WEIGHT = 0.3, 0.15
"""A box that is off, or a label where nothing is found, is more often the detector's fault."""
FEWEST_STRAYS = 4


@dataclass(frozen=True)
class Suspect:
    file: str
    problem: str
    """`missing`, `wrong class`, `loose box` or `nothing found`."""
    label: str
    """The class that it is labelled as, if any."""
    suggestion: str
    """The class that the model sees there, if any."""
    certainty: float
    box: list[float]
    """The detection's if a label is missing, and else the label's."""


def suspects(dataset: Dataset, detections: Sequence[Detections]) -> list[Suspect]:
    """Most certain first. The detections need confidences, and the dataset's `classes`."""
    listed = [one for pair in zip(dataset, detections, strict=True) for one in _in_image(*pair)]
    kept = (one for one in listed if one.certainty >= LEAST_CERTAINTY)
    return sorted(kept, key=lambda one: -one.certainty)


def _in_image(image: Sample, found: Detections) -> Iterator[Suspect]:
    assert found.confidences is not None
    sure, names = found.confidences, found.names
    ious = box_iou(found.boxes, image.boxes)  # (D, G)
    same, on = found.labels[:, None] == image.labels, ious >= MATCH_IOU
    inside = share_inside(found.boxes, image.boxes)
    explained = (same & (on | (inside > 0.5) & image.crowd)).any(1)

    def best(pairs: torch.Tensor) -> tuple[list[float], list[int]]:
        """For each object, the highest confidence among the (D, G) pairs, or 0, and its row."""
        table = torch.cat([sure[:, None] * pairs, torch.zeros(1, len(image.boxes))])
        values, rows = table.max(0)
        return values.tolist(), rows.tolist()

    stray = ~explained[:, None]
    (own, _), (other, rivals) = best(same & on), best(stray & on)
    near, _ = best(stray & same & (ious >= APART_IOU))
    for row in (~image.difficult).nonzero()[:, 0].tolist():
        name = found.classes[image.labels[row]]
        # False alarms seldom fall on a label that is itself missed, so a weak rival counts more.
        weight, problem, suggestion = max(
            (other[row] ** 0.5, "wrong class", names[rivals[row]] if other[row] else ""),
            (LOOSE_WEIGHT * near[row], "loose box", name),
            (UNSEEN_WEIGHT, "nothing found", ""),
        )
        certainty = weight * (1 - own[row])
        yield Suspect(image.name, problem, name, suggestion, certainty, image.boxes[row].tolist())

    covered = on | same & ((ious >= APART_IOU) | (inside > 0.8))
    apart = (~explained & ~covered.any(1)).nonzero()[:, 0]
    for row in apart[nms(found.boxes[apart], sure[apart], MATCH_IOU)].tolist():
        box = found.boxes[row].tolist()
        yield Suspect(image.name, "missing", "", names[row], float(sure[row]), box)


def _strays(matches: Matches, label: int, photos: int) -> np.ndarray:
    """A class's confident detections in photos without its label, if they are suspiciously many."""
    found, objects, rows = matches.detections, matches.objects, matches.ranking(label)
    showing = np.unique(objects.images[objects.labels == label])
    is_shown = np.isin(found.images[rows], showing)
    own, others, count = rows[is_shown], rows[~is_shown], len(matches.positives(label))
    cut = Curve(found.scores[own], matches.correct[own], count).best_threshold()
    if cut is None or (correct := matches.correct[own[found.scores[own] >= cut]]).mean() < 0.7:
        return others[:0]  # The model is too weak to tell.
    strays = others[found.scores[others] >= cut]
    # Being learnt as background lowers their scores, so a fifth of the usual rate is enough.
    are_frequent = len(strays) * len(showing) >= correct.sum() * (photos - len(showing)) / 5
    # A rare class never reaches that rate, but its strays can outscore half of its objects.
    clear = found.scores[strays] >= np.median(found.scores[own[: len(correct)]])
    are_clear = clear.sum() >= max(FEWEST_STRAYS, correct.sum() / 6)
    return strays if are_clear or (are_frequent and len(strays) >= FEWEST_STRAYS) else others[:0]


def _without_confusions(image: Sample, found: Detections) -> Detections:
    """A detection on an object of another class, and not its own, is no sign of a missing label."""
    on, same = box_iou(found.boxes, image.boxes) >= MATCH_IOU, found.labels[:, None] == image.labels
    return found[(on & same).any(1) | ~on.any(1)]


def unlabelled_class_warnings(dataset: Dataset, detections: Sequence[Detections]) -> list[str]:
    """Name each class that is often found in photos that have no label for it."""
    matches, warnings = match(dataset, list(map(_without_confusions, dataset, detections))), []
    for label, name in matches.tested_classes().items():
        photos = sum(name not in image.unlabelled for image in dataset)
        if len(strays := _strays(matches, label, photos)):
            files = list(dict.fromkeys(dataset[i].name for i in matches.detections.images[strays]))
            warnings.append(
                f"{len(strays)} objects look like {name!r} in {len(files)} photos with no such "
                f"label, and were learnt as background: {some(files, 3)}. If they are real, "
                "label them, or give photos that were never labelled for it a root of their own"
            )
    return warnings
