"""Running one image's tensor code on several images at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from detect.features.maps import FeatureMap

Work = Callable[..., tuple[Tensor, ...]]


def _on_values(work: Work, like: FeatureMap, values: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    return work(replace(like, values=values), *others)


def across_images(
    work: Work, levels: Sequence[FeatureMap], *others: Sequence[Tensor]
) -> list[tuple[Tensor, ...]]:
    """`map(work, levels, *others)`, where no shape in `work` depends on the data.

    Images that agree in every shape share one set of calls, which a GPU spends most time starting.
    """
    images = list(zip(levels, *others))
    if len(images) == 1:
        return [work(*images[0])]
    tensors = [(level.values, *rest) for level, *rest in images]
    groups, results = defaultdict(list), dict[int, tuple[Tensor, ...]]()
    for place, (level, own) in enumerate(zip(levels, tensors)):
        groups[level.extent, *(tensor.shape for tensor in own)].append(place)
    for first, *rest in groups.values():
        if rest and all(tensor.numel() for tensor in tensors[first]):
            stacks = map(torch.stack, zip(*(tensors[place] for place in (first, *rest))))
            stacked = torch.vmap(partial(_on_values, work, levels[first]))(*stacks)
            results.update(zip((first, *rest), zip(*stacked)))
        else:
            results.update((place, work(*images[place])) for place in (first, *rest))
    return [results[place] for place in range(len(images))]
