"""Training Mid-level Elements, stage by stage in the paper's order."""

from dataclasses import replace

from detect.midlevel.classifier import fit_regressor, fit_scaling, fit_svms
from detect.midlevel.elements import (
    fit_pooler,
    mine_class,
    take_pictures,
    to_rank,
    top_elements,
    whiten,
)
from detect.midlevel.examples import Labelling, first_examples, hard_negatives
from detect.midlevel.head import MidLevelHead
from detect.midlevel.settings import Settings
from detect.model.refiners import BoxRegression, Refiner, Rescoring
from detect.records import concatenate
from detect.training.examples import TrainingSet
from detect.training.method import Learned
from detect.training.stages import Runner


class MidLevel(Settings):
    def learn(self, run: Runner, data: TrainingSet) -> Learned:
        classes, images, size = len(data.classes), len(data), self.window_cells

        # Section 3.1: mine each class's elements, and keep the best.
        embedding = run.once("whitening", whiten, data, size, self.dimensions)
        mining = embedding, self.miner, self.reach, to_rank(*self.counts())
        mined = run.each("mining", mine_class, classes, data, *mining, heavy=True)
        elements = top_elements(data, mined, *self.counts())

        # Section 3.2: pool their responses over true boxes and some proposals.
        pooler = replace(self.pooler, embedding=embedding, elements=elements.weights)
        pooler = replace(pooler, regions=self.regions, reach=self.reach)
        pooler = run.once("pooler", fit_pooler, data, pooler)
        first = run.each("examples", first_examples, images, data, pooler)

        # Section 3.3: SVMs, with one round of hard negatives.
        labelling = Labelling(self.positive_iou, self.negative_iou)
        scaling = run.once("scaling", fit_scaling, data, first, pooler, labelling)
        fitting = scaling, labelling, self.C
        rough = concatenate(run.together("svms", fit_svms, classes, [first], *fitting, False))
        scoring = pooler, scaling.cutoffs, rough, labelling
        hard = run.each("hard negatives", hard_negatives, images, data, *scoring)
        both = concatenate(run.together("svms", fit_svms, classes, [first, hard], *fitting, True))
        svms, validation_svms = both[0::2], both[1::2]

        # Box regression. Scoring the moved boxes again is not in the paper.
        refiners: list[Refiner] = []
        if self.box_regression:
            inputs = data, first, scaling, self.box_penalty
            regressors = run.each("box regression", fit_regressor, classes, *inputs, heavy=True)
            refiners = [BoxRegression(concatenate(regressors)), *[Rescoring()] * self.rescore]

        weights = pooler.element_weights(scaling.unfold(svms.weight))
        pictures = run.once("pictures", take_pictures, data, elements, weights, size)
        head = MidLevelHead(data.classes, pooler, elements.labels, scaling.cutoffs, svms, pictures)
        return Learned(head, replace(head, svms=validation_svms), refiners)
