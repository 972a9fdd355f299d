"""Training Adaptive Region Pooling, stage by stage in the paper's order."""

from dataclasses import replace

from detect.arpool.clustering import PartRules, cluster, find_parts
from detect.arpool.groups import group_exemplars
from detect.arpool.head import PROMISING_SCORE, RegionPoolingHead
from detect.arpool.matching import match
from detect.arpool.regression import fit_regressor
from detect.arpool.settings import Settings
from detect.arpool.svr import SvrTask, positive_images, train_svrs
from detect.model.refiners import BoxRegression, Refiner, Rescoring, Shortlist
from detect.records import concatenate
from detect.training.examples import TrainingSet
from detect.training.method import Learned
from detect.training.stages import Runner


class RegionPooling(Settings):
    def learn(self, run: Runner, data: TrainingSet) -> Learned:
        classes, pooler, matcher = len(data.classes), self.pooler, self.matcher()

        # Section 2: representative exemplars, and their parts.
        count = None if self.exemplars == "auto" else self.exemplars
        chosen = run.each("exemplars", cluster, classes, data, matcher, count, self.prefer_labelled)
        layout = self.L, self.part_overlap, self.pooling, self.whole_box, self.context
        rules = PartRules(*layout, self.labelled_masks)
        exemplars = concatenate(
            run.each("parts", find_parts, classes, data, chosen, matcher, rules)
        )

        # Section 3: coarse matching, then an SVR for each exemplar on its pooled matches.
        boxes = self.N_train, self.near_misses, self.true_boxes
        matches = run.each("matching", match, len(data), data, exemplars, matcher, *boxes)
        images = [positive_images(data, c, self.N_train, self.most_matches) for c in range(classes)]
        fitting = self.C, self.epsilon, self.mirror, self.likeness
        caps = self.most_negative_images, self.most_hard_negatives
        task = SvrTask(data, exemplars, matches, images, pooler, matcher, *fitting, *caps)
        pairs = run.grouped("svrs", train_svrs, group_exemplars(task), task)
        svrs, validation_svrs = map(concatenate, zip(*pairs))

        # Not in the paper: regress the best boxes, and score them again.
        refiners: list[Refiner] = []
        if self.box_regression:
            inputs = data, images, pooler.coarse(), self.box_penalty
            regressors = concatenate(run.each("box regression", fit_regressor, classes, *inputs))
            refiners += [Shortlist(self.finalists, PROMISING_SCORE, 3), BoxRegression(regressors)]
        if self.rescore:
            refiners += [Shortlist(self.finalists, PROMISING_SCORE, iou=0.8), Rescoring(0.7)]

        testing = self.N, self.crowds, self.vote, self.finalists, self.transfer
        head = RegionPoolingHead(data.classes, pooler, matcher, exemplars, svrs, *testing)
        return Learned(head, refiners, [Learned(replace(head, svrs=validation_svrs), refiners)])
