"""Learning to move the sides of boxes, from true boxes whose sides were moved at random."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from detect.devices import send
from detect.features.heat import Heat, far_corner
from detect.hashing import generator
from detect.linear.rectified import fit_rectified
from detect.model.edges import EdgeRefinement, inward, side_features
from detect.proposals import Proposer
from detect.training.examples import TrainingSet
from detect.training.heat import Lesson, Lessons, is_backbone, learn_heat

JITTERS = (0.12, 0.05)
"""For each round, the deviation of a side as a share of the box."""
BOXES, BOXES_PER_OBJECT = 30_000, 30
PROJECTIONS, PENALTY = 2048, 1.0


def _sides(lesson: Lesson, heat: Heat, per_object: int) -> tuple[Tensor, Tensor]:
    """The (n, rounds, 4, F) features of jittered boxes, and the shifts that restore them."""
    level, image = lesson.level, lesson.scene.image().float()
    true, labels = (
        own.repeat_interleave(per_object * len(JITTERS), 0) for own in (lesson.boxes, lesson.labels)
    )
    noise = torch.randn(len(true) // len(JITTERS), len(JITTERS), 4, generator=lesson.random)
    noise = (noise * torch.tensor(JITTERS)[:, None]).clamp(-0.3, 0.3).flatten(0, 1)
    boxes = true + send(noise, true.device) * inward(true)
    boxes = boxes.clamp(min=0).minimum(far_corner(image).repeat(2))
    features = side_features(heat(level), image, level.to_cells(boxes), boxes, labels)
    shifts = ((true - boxes) / inward(boxes)).nan_to_num().clamp(-1, 1)
    return features.unflatten(0, (-1, len(JITTERS))), shifts.view(-1, len(JITTERS), 4)


def fit_edges(data: TrainingSet, heats: list[Heat]) -> list[EdgeRefinement]:
    lessons = Lessons(data)
    per_object = lessons.each(BOXES, BOXES_PER_OBJECT)
    features, shifts, folds = lessons.gather(
        "edges", lambda one: _sides(one, heats[one.fold], per_object)
    )
    penalty, random = PENALTY / lessons.objects, generator(data.seed, "edges")
    width, folds = lessons.width(PROJECTIONS), folds.repeat_interleave(4, 0)
    rounds = [
        fit_rectified(rows.flatten(0, 1), wanted.reshape(-1, 1), folds, width, penalty, random)
        for rows, wanted in zip(features.unbind(1), shifts.unbind(1))
    ]
    return [EdgeRefinement(heat, own) for heat, *own in zip(heats, *rounds, strict=True)]


def learn_edges(
    data: TrainingSet, wanted: bool | str, heat_weight: float = 0.0
) -> Sequence[EdgeRefinement | None]:
    """The part that `method.edges` asks for, if any: without each fold, and last from all."""
    if not (is_backbone(data.extractors[0]) if wanted == "auto" else wanted):
        return [None] * (len(data.image_folds) + 1)
    data = data.with_proposer(Proposer())  # As votes had it, so that both share the heat.
    edges = data.scenes.run.once("edges", fit_edges, data, learn_heat(data))
    return [replace(own, heat_weight=heat_weight) for own in edges]
