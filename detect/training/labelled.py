"""Choosing and describing the labelled objects that a model remembers."""

import io
from itertools import accumulate

import torch
from torch import Tensor

from detect.drawing.canvas import WHITE, Canvas, to_pil
from detect.hashing import generator, sample
from detect.model.labelled import LabelledObjects, describe_boxes
from detect.threads import on_threads
from detect.training.examples import TrainingSet

MOST_OBJECTS, PICTURE_PX = 3000, 128


def by_image(objects: list[list[tuple[int, int]]], most: int, seed: int) -> dict[int, list[int]]:
    """The numbers of some objects within each image: at most `most` of each class's list."""
    numbers: dict[int, list[int]] = {}
    for label, own in enumerate(objects):
        for pick in sample(len(own), most, generator(seed, "objects", label)).tolist():
            numbers.setdefault(own[pick][0], []).append(own[pick][1])
    return dict(sorted(numbers.items()))


def remember_objects(data: TrainingSet) -> LabelledObjects:
    """All objects, or beyond `MOST_OBJECTS` an equal share of that for each class."""
    objects = data.labelled_objects()
    fit = sum(map(len, objects)) <= MOST_OBJECTS
    most = MOST_OBJECTS if fit else max(1, MOST_OBJECTS // len(data.classes))
    numbers = by_image(objects, most, data.seed)

    def describe(index: int) -> tuple[Tensor, list[bytes]]:
        scene, boxes, jpegs = data.scenes[index], data.boxes(index, numbers[index]), []
        image = to_pil(scene.pixels())
        for box in boxes.tolist():
            canvas = Canvas.close_up(image, box, (PICTURE_PX, PICTURE_PX))
            canvas.box(box, WHITE, thin=True)
            canvas.finish().save(file := io.BytesIO(), "JPEG", quality=70, optimize=True)
            jpegs.append(file.getvalue())
        return describe_boxes(scene.pyramid()[0], boxes).half().cpu(), jpegs

    descriptors, pictures = zip(*on_threads(describe, list(numbers)))
    jpegs = [jpeg for own in pictures for jpeg in own]
    images = [(data.dataset[index], own) for index, own in numbers.items()]
    return LabelledObjects(
        [image.name or str(image.id) for image, own in images for _ in own],
        torch.cat([image.labels[own] for image, own in images]),
        torch.cat([image.boxes[own] + torch.tensor(image.corner * 2) for image, own in images]),
        torch.cat(descriptors),
        torch.frombuffer(bytearray().join(jpegs), dtype=torch.uint8).clone(),
        torch.tensor([*accumulate(map(len, jpegs), initial=0)]),
    )
