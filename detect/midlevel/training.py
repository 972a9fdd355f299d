"""Training Mid-level Elements, stage by stage in the paper's order."""

from dataclasses import replace

from detect.linear import Linear
from detect.midlevel.classifier import fit_regressor, fit_scaling, fit_svms
from detect.midlevel.elements import (
    fit_pooler,
    mine_class,
    take_pictures,
    to_rank,
    top_elements,
    whiten,
)
from detect.midlevel.examples import Examples, Labelling, first_examples, hard_negatives
from detect.midlevel.head import MidLevelHead
from detect.midlevel.patches import MiningFrame
from detect.midlevel.settings import Settings
from detect.model.refiners import BoxRegression, Refiner, Rescoring
from detect.records import concatenate
from detect.training.examples import TrainingSet
from detect.training.method import Learned
from detect.training.stages import Runner, Stage


class MidLevel(Settings):
    def learn(self, run: Runner, data: TrainingSet) -> Learned:
        classes, images, size = len(data.classes), len(data), self.window_cells

        # Section 3.2: mine each class's elements, and keep the best.
        embedding = run.once("whitening", whiten, data, size, self.dimensions)
        frame = MiningFrame(self.dilation, self.overhang, self.reach, self.all_levels)
        mining = embedding, self.miner, frame, to_rank(*self.counts(), self.ranked)
        mined = run.each("mining", mine_class, classes, data, *mining, heavy=True)
        elements = top_elements(data, mined, *self.counts())

        # Pool their responses over true boxes and some proposals.
        pooler = replace(self.pooler, embedding=embedding, elements=elements.weights)
        pooler = replace(pooler, regions=self.regions, reach=self.reach, all_levels=self.all_levels)
        pooler = run.once("pooler", fit_pooler, data, pooler)
        near_iou = min(self.box_iou, self.positive_iou)
        first = run.each("examples", first_examples, images, data, pooler, near_iou)

        # Section 3.3: SVMs, with one round of hard negatives.
        labelling = Labelling(self.positive_iou, self.negative_iou)
        threshold = self.response_threshold
        scaling = run.once("scaling", fit_scaling, data, first, pooler, labelling, threshold)
        fitting = scaling, labelling, self.C, self.positive_weight

        def solve(stages: list[Stage[Examples]], left_out: list[list[int]]) -> list[Linear]:
            rows = concatenate(run.together("svms", fit_svms, classes, stages, *fitting, left_out))
            return [rows[n :: len(left_out)] for n in range(len(left_out))]

        (rough,) = solve([first], [[]])
        scoring = pooler, scaling.cutoffs, rough, labelling
        hard = run.each("hard negatives", hard_negatives, images, data, *scoring)
        svms, *others = solve([first, hard], left_out := [[], *data.left_out])

        # Box regression. Scoring the moved boxes again is not in the paper.
        refiners: list[list[Refiner]] = [[] for _ in left_out]
        if self.box_regression:
            inputs = data, first, scaling, self.box_iou, self.box_penalty, left_out
            regressors = run.each("box regression", fit_regressor, classes, *inputs, heavy=True)
            rescoring = [Rescoring()] * self.rescore
            refiners = [[BoxRegression(concatenate(own)), *rescoring] for own in zip(*regressors)]

        weights = pooler.element_weights(scaling.unfold(svms.weight))
        pictures = run.once("pictures", take_pictures, data, elements, weights, size)
        head = MidLevelHead(data.classes, pooler, elements.labels, scaling.cutoffs, svms, pictures)
        twins = [Learned(replace(head, svms=svm), own) for svm, own in zip(others, refiners[1:])]
        return Learned(head, refiners[0], twins)
