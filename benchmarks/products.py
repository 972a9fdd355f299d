"""Element responses and codebook search beside a plain matrix product of the same shape and type.

python benchmarks/products.py
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from harness import print_table
from torch import Tensor
from torch.utils.benchmark import Timer

from detect.allocator import reuse_freed_memory
from detect.devices import profile
from detect.features.llc import nearest_words
from detect.features.sift import MIRROR
from detect.midlevel.kernels import respond

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def unit_rows(count: int, length: int) -> Tensor:
    return F.normalize(torch.randn(count, length, device=DEVICE))


def compare(name: str, work: Callable[[], Tensor], left: Tensor, right: Tensor) -> list[str]:
    """The product writes to memory that it already has. Turns alternate, and the best counts."""
    right, out = right.to(left).T.contiguous(), left.new_empty(len(left), len(right))
    calls = work, partial(torch.mm, left, right, out=out)
    timers = [Timer("call()", globals={"call": call}) for call in calls]
    turns = [[timer.timeit(1 if left.is_cpu else 20).mean for timer in timers] for _ in range(4)]
    ours, plain = (2e-9 * left.shape[1] * out.numel() / min(own) for own in zip(*turns))
    shape = f"{len(left)} × {left.shape[1]} × {right.shape[1]}"
    dtype = str(left.dtype).removeprefix("torch.")
    return [name, shape, dtype, f"{ours:.0f}", f"{plain:.0f}", f"{ours / plain:.0%}"]


def rows() -> Iterator[list[str]]:
    """The sizes are those of one 500×375 image."""
    count = 512 if DEVICE.type == "cpu" else 11_000  # A GPU takes all 20 classes' elements at once.
    windows, elements = (unit_rows(n, 256).to(profile(DEVICE).fast_dtype) for n in (35_000, count))
    yield compare("Element responses", partial(respond, windows, elements), windows, elements)
    points = unit_rows(10_000, 128)
    for even in (unit_rows(2048, 128), unit_rows(4096, 128)):
        words = torch.stack([even, even[:, MIRROR]], 1).flatten(0, 1)
        search = partial(nearest_words, points, words, 5, MIRROR)
        yield compare("Codebook search", search, points, words)


if __name__ == "__main__":
    reuse_freed_memory()
    print_table(["Operation", "Shape", "Type", "GFLOP/s", "Plain product", "Share"], rows())
