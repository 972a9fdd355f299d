"""How many exemplars train together. It follows the memory, and does not change the result."""

import math

import torch

from detect.arpool.svr import SvrTask
from detect.devices import profile
from detect.lanes import LANES
from detect.linear.blockwise import BLOCK_ROWS

BYTES_ON_CPU = 2**31


def _row_bytes(task: SvrTask) -> int:
    """Measured on one row."""
    exemplars, scene = task.exemplars, task.data.scenes[task.images[0][0]]
    row = task.pooler([scene])(exemplars.boxes[None, :1], exemplars.layouts[:1])[0]
    if row.is_sparse_csr:  # A row holds a block of bytes for about half of the words.
        parts = exemplars.layouts.shape[1]
        return row.shape[1] // parts * 12 * math.ceil(parts / LANES)
    return row.nbytes + 4 * BLOCK_ROWS  # With its share of the solver's Gram matrices.


def group_exemplars(task: SvrTask) -> list[list[int]]:
    """Runs of one class's exemplars whose rows take half of a GPU, or 2 GiB on a CPU."""
    room = (profile(task.data.device).memory // 2 or BYTES_ON_CPU) // _row_bytes(task)
    groups = []
    for label, images in enumerate(task.images):
        matched = sum(len(task.matches[image].samples[label].ious) for image in images)
        size = max(1, room // ((1 + task.mirror / 2) * matched + task.hard_negatives(label)))
        own = torch.arange(len(task.exemplars))[task.exemplars.of_class(label)]
        groups += [group.tolist() for group in own.tensor_split(math.ceil(len(own) / size))]
    return groups
