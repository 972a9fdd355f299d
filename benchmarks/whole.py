"""Whole training and prediction of one class, beside dlib's HOG trainer, from an empty cache.

python benchmarks/whole.py BCCD_ROOT WBC
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dlib
import numpy as np
import torch
from harness import build_run, print_table

from detect.api import Model
from detect.data import load_image
from detect.data.module import DetectionData
from detect.evaluation import voc_ap
from detect.structures import Dataset, Detections, Sample
from detect.training.examples import trainable

Predictor = Callable[[list[Sample]], list[Detections]]
SETTINGS = ("method=midlevel",), ("method=arpool",)


def pixels(image: Sample) -> np.ndarray:
    return load_image(image.source).permute(1, 2, 0).contiguous().numpy()


def train_dlib(dataset: Dataset) -> Predictor:
    """With the settings of dlib's own example. It refuses boxes far from the usual shape."""
    options = dlib.simple_object_detector_training_options()
    options.C, options.add_left_right_image_flips = 5, True
    options.num_threads = torch.get_num_threads()
    images, boxes = [], []
    for image in dataset:
        width, height = (image.boxes[:, 2:] - image.boxes[:, :2]).T
        if ((width / height).log().abs() < 0.4).all() and (width * height > 80**2).all():
            images.append(pixels(image))
            boxes.append([dlib.rectangle(*box) for box in image.boxes.int().tolist()])
    detector = dlib.train_simple_object_detector(images, boxes, options)

    def predict(image: Sample) -> Detections:
        found, scores, _ = dlib.fhog_object_detector.run_multiple(
            [detector], pixels(image), 0, -1.0
        )
        corners = [[box.left(), box.top(), box.right(), box.bottom()] for box in found]
        labels = torch.zeros(len(found), dtype=torch.int64)
        return Detections(
            torch.tensor(corners).view(-1, 4).float(), torch.tensor(scores), labels, dataset.classes
        )

    return lambda images: list(map(predict, images))


def train_ours(settings: tuple[str, ...], dataset: Dataset) -> Predictor:
    with tempfile.TemporaryDirectory() as cache:
        run, method, _ = build_run(*settings, f"cache_dir={cache}")
        model = Model(method.fit(run, trainable(dataset)[0]), run.root_device)
    return lambda images: list(model.detect([image.source for image in images], -math.inf))


def rows(data: DetectionData) -> Iterator[list[str]]:
    trainers = {"dlib": train_dlib} | {" ".join(own): partial(train_ours, own) for own in SETTINGS}
    training, test = data.train_set, data.test_set
    for name, train in trainers.items():
        start = time.perf_counter()
        predict = train(training)
        trained = time.perf_counter()
        found = predict(list(test))
        each = (time.perf_counter() - trained) / len(test)
        (ap,) = voc_ap(test, found).values()
        yield [name, f"{trained - start:.0f}", f"{each:.3f}", f"{ap:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a dataset in VOC format")
    parser.add_argument("name", help="the class to detect")
    parser.add_argument("--images", type=int, default=40, help="how many to train on")
    options = parser.parse_args()
    data = DetectionData(
        "voc", options.root, classes=[options.name], images_per_class=options.images
    )
    print_table(["Detector", "Training, s", "Prediction, s per image", "AP"], list(rows(data)))


if __name__ == "__main__":
    main()
