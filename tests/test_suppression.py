import math

import pytest
import torch

from detect.model.suppression import Suppression
from detect.structures import Detections

SIZE = (200, 200)


def detections(*rows, device="cpu"):
    table = torch.tensor(rows, dtype=torch.float32, device=device).view(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].long(), ("a", "b"))


def test_plain_suppression_is_within_each_class(device):
    rows = (
        [0, 0, 50, 50, 1, 0],
        [2, 0, 52, 50, 2, 0],
        [0, 0, 50, 50, 0.5, 1],
        [300, 0, 310, 9, 3, 0],
    )
    kept = Suppression(0.3)(detections(*rows, device=device), SIZE)
    assert kept.scores.tolist() == [2, 0.5]
    assert kept.boxes.tolist() == [[2, 0, 52, 50], [0, 0, 50, 50]]


def test_blending_weights_boxes_by_their_scores(device):
    rows = [0, 0, 50, 50, 1, 0], [10, 0, 60, 50, 0.5, 0], [5, 5, 55, 55, 1, 1]
    kept = Suppression(0.3, blend=0.5)(detections(*rows, device=device), SIZE)
    shift = 10 / (1 + math.e)
    assert kept.boxes[kept.labels == 0].tolist() == [pytest.approx([shift, 0, 50 + shift, 50])]
    assert kept.boxes[kept.labels == 1].tolist() == [[5, 5, 55, 55]]


def test_boxes_that_agree_lift_a_detection_over_a_lone_one(device):
    rows = [[x, 0, 50 + x, 50, 0.9, 0] for x in range(3)] + [[100, 100, 150, 150, 1, 0]]
    kept = Suppression(0.3, support=0.5)(detections(*rows, device=device), SIZE)
    assert kept.scores.tolist() == pytest.approx([0.9 + 0.5 * math.log(2), 1])
    assert (kept.scores - kept.adjustments).tolist() == pytest.approx([0.9, 1])


def test_nested_boxes_lose_score_within_their_class(device):
    rows = (
        [40, 40, 100, 100, 3, 0],
        [50, 50, 70, 70, 2, 0],  # Inside the first.
        [0, 0, 200, 200, 1.5, 0],  # Around it.
        [90, 40, 110, 60, 1.2, 0],  # Half inside the first, and wholly inside the third.
        [50, 50, 70, 70, 0.1, 1],
    )
    kept = Suppression(0.3, nesting=1)(detections(*rows, device=device), SIZE)
    assert kept.scores.tolist() == pytest.approx([3, 1, 0.5, 0.2, 0.1])


def test_no_boxes(device):
    assert len(Suppression(0.3, 1, 1, 1)(detections(device=device), SIZE)) == 0
