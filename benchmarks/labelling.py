"""The labelling loop: its confidences, its review of labels, and the cost of a turn.

python benchmarks/labelling.py calibration method=midlevel features=dinov2 data=voc data.root=...

`calibration` compares confidences with how often test detections are correct.
`review` deletes or renames a tenth of the training boxes, and counts those that top `review.csv`.
`added` removes a class's labels from half of the photos, with and without saying so.
`loop` labels photos in an order that the model suggests and in a random one, and plots AP.
`turn` times `train.py` on 50 photos, and again with five more. It takes a set in VOC format.
"""

import argparse
import contextlib
import io
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt
import numpy as np
import torch
from harness import build_run, print_table, run_script
from torchvision.ops import box_iou

from detect.data.folds import usual_folds
from detect.evaluation import voc_ap
from detect.evaluation.matching import match
from detect.evaluation.review import suspects
from detect.hashing import generator, sample
from detect.model.detector import Detector
from detect.structures import Dataset, Detections, Sample
from detect.training.examples import trainable
from detect.training.passes import find_all
from detect.training.validation import Validation

Rows = Iterator[list[object]]


def labelling_order(expected: Sequence[float], classes: Sequence[str]) -> list[int]:
    """Photos in the order to label them.

    The classes take turns to give their photo with the most objects. Photos where nothing was found
    are spread evenly among those, since they show what the model has yet to learn.

    Args:
        expected: The sum of each photo's confidences.
        classes: The class of each one's best detection, or "".
    """
    taken, turns = Counter[str](), {}
    for photo in sorted(range(len(classes)), key=lambda photo: -expected[photo]):
        turns[photo] = taken[classes[photo]]
        taken[classes[photo]] += 1
    order = sorted(turns, key=turns.__getitem__)
    kinds = [n for n in order if classes[n]], [n for n in order if not classes[n]]
    places = {photo: (n + 0.5) / len(own) for own in kinds for n, photo in enumerate(own)}
    return sorted(places, key=places.__getitem__)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.run, self.method, self.data = build_run(*options.settings)
        self.options, self.train = options, self.data.train_set
        self.test = replace(self.train, samples=self.data.test_set.samples[: options.test_images])

    def fit(self, images: list[Sample]) -> tuple[Detector, Validation]:
        dataset, _ = trainable(replace(self.train, samples=images))
        folds = usual_folds(len(images), True, self.method.has_quick_folds)
        with contextlib.redirect_stdout(io.StringIO()):
            return self.method.fit_and_validate(self.run, dataset, folds)

    def find(self, model: Detector, images: Dataset | list[Sample]) -> list[Detections]:
        with contextlib.redirect_stdout(io.StringIO()):
            return find_all(self.run, "test", replace(model, dense=None), list(images)).detections

    def ap(self, model: Detector) -> dict[str, float]:
        return voc_ap(self.test, self.find(model, self.test))

    def calibration(self) -> Rows:
        """The error is the gap between the two, averaged over detections, in bins 0.1 wide."""
        yield ["Images", "Detections", "Mean confidence", "Correct", "Error", "Validated AP", "AP"]
        model, validation = self.fit(list(self.train))
        matches = match(self.test, found := self.find(model, self.test))
        sure = torch.cat([one.confidences for one in found]).numpy()
        counted = (matches.correct | matches.false) & (sure >= 0.1)
        sure, correct = sure[counted], matches.correct[counted]
        gaps = np.bincount((sure * 10).astype(int).clip(max=9), sure - correct)
        shares = sure.mean(), correct.mean(), np.abs(gaps).sum() / len(sure)
        aps = voc_ap(validation.dataset, validation.detections), voc_ap(self.test, found)
        means = (f"{fmean(own.values()):.1f}" for own in aps)
        yield [len(self.train), len(sure), *(f"{share:.3f}" for share in shares), *means]

    def review(self) -> Rows:
        yield ["Images", "Errors", "Found in as many rows", "In twice as many", "Warnings"]
        images, random, errors = list(self.train), generator(self.run.seed, "errors"), []
        objects = [(i, n) for i, s in enumerate(images) for n in (~s.difficult).nonzero()[:, 0]]
        chosen = sample(len(objects), len(objects) // 10, random).sort(descending=True).values
        for turn, (index, number) in enumerate(objects[i] for i in chosen):
            image, classes = images[index], len(self.train.classes)
            errors.append((image.name, image.boxes[number]))
            own = torch.arange(len(image.boxes)) == number
            other = (image.labels + 1 + sample(classes - 1, 1, random)) % classes
            renamed = replace(image, labels=other.where(own, image.labels))
            images[index] = renamed if turn % 2 else image.with_objects(~own)
        _, validation = self.fit(images)
        listed = suspects(validation.dataset, validation.detections)

        def found(rows: int) -> str:
            hits = sum(
                any(
                    one.file == name and box_iou(torch.tensor([one.box]), box[None]) >= 0.5
                    for one in listed[:rows]
                )
                for name, box in errors
            )
            return f"{hits / len(errors):.0%}"

        counts = found(len(errors)), found(2 * len(errors)), len(validation.warnings())
        yield [len(images), len(errors), *counts]

    def added(self) -> Rows:
        name, half = self.options.name, len(self.train) // 2
        yield ["The first half of the photos", f"AP of {name}", "Warnings"]
        declared = [image.without([name], self.train.classes) for image in self.train][:half]
        silent = [replace(image, unlabelled=()) for image in declared]
        for title, old in ("In the same root", silent), ("In a root of their own", declared):
            model, validation = self.fit([*old, *self.train.samples[half:]])
            yield [title, f"{self.ap(model)[name]:.1f}", len(validation.warnings())]

    def turn(self) -> Rows:
        yield ["Photos", "Seconds, with start-up"]
        order = sample(len(self.train), 55, generator(self.run.seed, "turn")).tolist()
        with tempfile.TemporaryDirectory() as scratch:
            for count in 50, 55:
                listed = Path(scratch, f"{count}.txt")
                listed.write_text("\n".join(Path(self.train[i].name).stem for i in order[:count]))
                data = f"data.train={listed}", "data.test=none"
                places = f"run_dir={scratch}/{count}", f"cache_dir={scratch}/cache"
                cost = run_script("train.py", *self.options.settings, *data, *places)
                yield [count, f"{cost.seconds:.1f}"]

    def _play(self, seed: int, suggested: bool) -> Iterator[float]:
        """The AP after each batch. The first batch is random."""
        batch, rounds = self.options.batch, self.options.rounds
        order = sample(len(self.train), self.options.pool, generator(seed, "loop")).tolist()
        waiting, done = [self.train[index] for index in order], []
        for turn in range(rounds + 1):
            done, waiting = done + waiting[:batch], waiting[batch:]
            model, _ = self.fit(done)
            yield fmean(self.ap(model).values())
            if suggested and turn < rounds:
                found = list(map(model.selector(), self.find(model, waiting)))
                best = ["".join(one.names[:1]) for one in found]
                expected = [float(one.confidences.sum()) for one in found]
                waiting = [waiting[index] for index in labelling_order(expected, best)]

    def loop(self) -> Rows:
        photos = [self.options.batch * (turn + 1) for turn in range(self.options.rounds + 1)]
        yield ["Seed", "Order", *(f"{count} photos" for count in photos)]
        aps: dict[str, list[list[float]]] = {"suggested": [], "random": []}
        for seed in range(self.options.seeds):
            for order, runs in aps.items():
                runs.append(list(self._play(seed, order == "suggested")))
                yield [seed, order, *(f"{ap:.1f}" for ap in runs[-1])]
        for order, runs in aps.items():
            yield ["Mean", order, *(f"{ap:.1f}" for ap in np.mean(runs, 0))]
            plt.errorbar(photos, np.mean(runs, 0), np.std(runs, 0), label=order, capsize=3)
        plt.gca().set(xlabel="Photos labelled", ylabel="mAP, with its deviation over seeds")
        plt.legend()
        plt.savefig(self.options.plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["calibration", "review", "added", "loop", "turn"])
    parser.add_argument("settings", nargs="*", help="as for train.py")
    parser.add_argument("--test-images", type=int, help="score only the first so many")
    parser.add_argument("--name", default="Platelets", help="the class that is added")
    for name, default in {"seeds": 5, "rounds": 4, "batch": 15, "pool": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="of the loop")
    parser.add_argument("--plot", default="loop.png")
    options = parser.parse_args()
    rows = getattr(Bench(options), options.measure)()
    print_table(next(rows), rows)


if __name__ == "__main__":
    main()
