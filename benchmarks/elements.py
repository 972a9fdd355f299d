"""Table 2 of Mid-level Elements for about the price of one run.

    python benchmarks/elements.py data=voc data.root=ROOT

Takes `train.py`'s settings. The top 500 + 50 elements are pooled once per image, and each row of
the table fits its own SVMs and box regressors to a subset of those columns. Unlike separate runs,
all rows share the hard negatives that the largest one mined.
"""

import sys
from dataclasses import replace
from itertools import chain, product
from statistics import fmean

import torch
from harness import build_run, print_table

from detect.evaluation import voc_ap
from detect.midlevel.classifier import Examples, Scaling, fit_box_regressor
from detect.midlevel.detector import MidLevelDetector
from detect.midlevel.examples import gather, near_objects
from detect.midlevel.model import MidLevel
from detect.records import concatenate
from detect.structures import Detections
from detect.training.examples import trainable
from detect.training.suppression import Suppression
from detect.training.threads import on_threads

FIXED = ["method=midlevel", "method.elements=500", "method.localisers=50"]


def refit(
    method: MidLevel, full: MidLevelDetector, examples: list[Examples], columns: torch.Tensor
) -> MidLevelDetector:
    own = [replace(some, pooled=some.pooled[:, columns]) for some in examples]
    labels, first = list(range(len(full.classes))), own[: len(own) // 2]
    scaling = Scaling.fit(gather(first, method.labelling).pooled)
    svms = concatenate(method.labelling.fit(gather(own, method.labelling), scaling, labels))
    regressors = [
        fit_box_regressor(near_objects(first, k, method.seed), k, scaling, method.box_penalty)
        for k in labels
    ]
    return replace(full, floors=scaling.floors, svms=svms, box_regressors=regressors)


def main() -> None:
    method, module = build_run(*FIXED, *sys.argv[1:])
    data, test = method.prepare(trainable(module.train_set)[0]), module.test_set
    full, _ = method.learn(data)
    _, _, *stages = method.find_examples(data, full.pooler)
    examples = list(chain(*stages))

    rank = torch.arange(full.pooler.regions * len(full.element_labels)) % 550
    rows = {}
    for top, extra in product((100, 200, 300, 500), (0, 50)):
        columns = ((rank < top) | (rank >= 550 - extra)).nonzero()[:, 0].to(data.device)
        rows[f"{top} + {extra}"] = columns, refit(method, full, examples, columns)
    extractors = [extractor.for_testing() for extractor in data.extractors]
    scenes, _ = method.scenes(test.samples, data.framing, extractors, method.seed)
    nms = Suppression(method.nms_iou)

    def detect(index: int) -> list[Detections]:
        scene, scale = scenes(index), data.framing.scale(test[index].size)
        boxes, results = scene.regions().boxes, []
        pooled = full.pooler(scene.pyramid(), boxes)
        for columns, detector in rows.values():
            found = detector.classify(pooled.index_select(1, columns), boxes)
            plain = replace(found, boxes=found.proposals)
            for variant, suppress in (plain, nms), (found, nms), (found, full.suppression):
                kept = suppress(variant, scene.size).to("cpu")
                results.append(replace(kept, boxes=kept.boxes / scale))
        return results

    maps = [
        fmean(voc_ap(test, found).values()) for found in zip(*on_threads(detect, range(len(test))))
    ]
    print_table(
        ["Elements", "Plain", "Box regression", "And default suppression"],
        ([name, *(f"{ap:.1f}" for ap in maps[3 * n :][:3])] for n, name in enumerate(rows)),
    )


if __name__ == "__main__":
    main()
