"""Learning where cells vote, and choosing between votes and selective search."""

from statistics import median

from torch import Tensor

from detect.boxes import iou
from detect.features.heat import Heat
from detect.hashing import generator
from detect.linear.rectified import RectifiedRidge, fit_rectified
from detect.proposals import Proposer, SelectiveSearch
from detect.proposals.votes import Votes, voter_features
from detect.training.examples import TrainingSet
from detect.training.heat import Lesson, Lessons, check_dense, is_backbone, learn_heat

VOTERS, VOTERS_PER_OBJECT = 30_000, 100
PROJECTIONS, PENALTY = 1024, 3.0
FEWEST_OBJECTS, FEWEST_PER_CLASS, MOST_PER_IMAGE, LEAST_RECALL = 150, 25, 6, 0.85
"""Outside these limits, `proposals=auto` is selective search."""
CHECKED_IMAGES = 60


def _voters(lesson: Lesson, heat: Heat, per_object: int) -> tuple[Tensor, Tensor]:
    """The features of as many cells on each object, and the votes that they should cast."""
    weights = lesson.owned().square() + 1e-3 * lesson.coverage(lesson.boxes)
    weights = (weights / (weights.sum(0) + 1e-9)).T
    drawn = lesson.draw(weights.flatten(), per_object * len(weights))
    objects, chosen = drawn // weights.shape[1], drawn % weights.shape[1]
    distances = lesson.distances(lesson.points()[chosen], lesson.boxes[objects])
    distinct, repeats = chosen.unique(return_inverse=True)
    return voter_features(heat(lesson.level), distinct)[repeats], distances.relu().log1p()


def fit_votes(data: TrainingSet, heats: list[Heat]) -> list[RectifiedRidge]:
    lessons = Lessons(data)
    per_object = lessons.each(VOTERS, VOTERS_PER_OBJECT)
    rows, votes, folds = lessons.gather(
        "votes", lambda one: _voters(one, heats[one.fold], per_object)
    )
    penalty, random = PENALTY / lessons.objects, generator(data.seed, "votes")
    return fit_rectified(rows, votes, folds, PROJECTIONS, penalty, random)


class UntrainedVotes(Votes, kind="untrained_votes"):
    """`proposals=votes`"""

    def fit(self, data: TrainingSet) -> Proposer:
        check_dense("proposals=votes", data.extractors[0])
        return self.by_fold(data)[-1]

    def by_fold(self, data: TrainingSet) -> list[Votes]:
        heats = learn_heat(data := data.with_proposer(Proposer()))
        regressors = data.scenes.run.once("votes", fit_votes, data, heats)
        return [Votes(self.limit, *own) for own in zip(heats, regressors, strict=True)]


def _recall(data: TrainingSet, by_fold: list[Votes]) -> float:
    """The share of objects with a proposal at IoU 0.5, from votes that have not seen them."""

    def best(lesson: Lesson) -> tuple[Tensor]:
        boxes = by_fold[lesson.fold].adapt(data.framing.pixels)(lesson.scene).boxes
        return (iou(lesson.boxes, boxes).amax(1),)

    overlaps, _ = Lessons(data).gather("recall", best, most=CHECKED_IMAGES)
    return float((overlaps >= 0.5).float().mean())


class VotesOrSearch(SelectiveSearch, kind="votes_or_search"):
    """`proposals=auto`: votes, except on the data that they are weakest on."""

    def fit(self, data: TrainingSet) -> Proposer:
        search = SelectiveSearch(self.limit, self.seed)
        counts = [len(own) for own in data.labels if own]
        objects = list(map(len, data.labelled_objects()))
        few = sum(objects) < FEWEST_OBJECTS or median(objects) < FEWEST_PER_CLASS
        if not is_backbone(data.extractors[0]) or few or median(counts) > MOST_PER_IMAGE:
            return search
        votes = UntrainedVotes(self.limit).by_fold(data)
        recall = data.scenes.run.once("votes", _recall, data, votes)
        return votes[-1] if recall >= LEAST_RECALL else search

    def like(self, fitted: Proposer) -> Proposer:
        if fitted.kind == Votes.kind:
            return UntrainedVotes(self.limit)
        return SelectiveSearch(self.limit, self.seed)
