"""Box regression for `arpool`, on a 6×6 grid over the box and its context."""

from itertools import chain

import torch

from detect.arpool.pooling import Pooler, pool_each
from detect.boxes import mirror
from detect.features.layouts import FINE
from detect.linear import Linear
from detect.linear.boxes import fit_deltas
from detect.training.examples import TrainingSet

MOST_ROWS = 2500


def fit_regressor(
    label: int, data: TrainingSet, positives: list[list[int]], pooler: Pooler, penalty: float
) -> Linear:
    """Learn from the proposals near a class's objects in its positive images, and their mirrors."""
    images = positives[label]
    pairs = [torch.stack(data.near_misses(index, MOST_ROWS // 2, label)) for index in images]
    pairs += [mirror(pair, data.scenes[index].size[1]) for index, pair in zip(images, pairs)]
    scenes = chain((data.scenes[i] for i in images), (data.scenes[i].mirrored() for i in images))
    rows = pool_each(pooler, scenes, [pair[0] for pair in pairs], FINE)
    boxes, truths = torch.cat(pairs, 1)
    return fit_deltas(rows, boxes, truths, penalty)
