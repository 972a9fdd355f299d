"""CPU time and memory of `midlevel` with HOG.

python benchmarks/midlevel.py image PHOTO   # the steps of one image, with 2,750 elements
python benchmarks/midlevel.py rows 5000     # 20 classes' SVMs on so many rows of 77,000 bytes
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from torchvision.io import decode_image

from detect.allocator import reuse_freed_memory
from detect.devices import profile
from detect.features import Hog
from detect.hashing import generator
from detect.midlevel.classifier import fit_svms
from detect.midlevel.embedding import Embedding, gather_windows, window_grids
from detect.midlevel.examples import Examples, Labelling
from detect.midlevel.pooling import MaxPooler
from detect.midlevel.scaling import Standardising
from detect.proposals.regions import selective_search
from detect.runs.trainers import make_trainer
from detect.training import stages

CPU = torch.device("cpu")
CLASSES, VALUES, ROWS_PER_IMAGE, FULL_ROWS = 20, 77_000, 25, 170_000


def seconds(work: Callable[[], object]) -> float:
    """The least CPU time of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def image(file: str) -> None:
    pixels, hog = decode_image(file, "RGB"), Hog(upsample=2.0)
    (pyramid,), boxes = hog([pixels]), selective_search(pixels, 2000, 0).boxes
    picks = torch.randint(window_grids(pyramid, 6)[1], (2750,), generator=generator(0))
    embedding = Embedding.fit(windows := gather_windows(pyramid, 6, picks), 6, 256)
    pooler = MaxPooler(embedding, embedding.of_windows(windows))
    print(f"HOG: {seconds(lambda: hog([pixels])):.3f} s")
    for in_bytes in {False, profile(CPU).byte_products}:
        chosen = replace(profile(CPU), byte_products=in_bytes)
        with mock.patch("detect.devices._measure", return_value=chosen):
            spent = seconds(lambda: pooler(pyramid)(boxes))
        print(f"Responses and pooling, in {'bytes' if in_bytes else 'floats'}: {spent:.3f} s")


def made_up_examples(index: int) -> Examples:
    """Noise, in which a class's positives respond more to its own share of the elements."""
    random = generator(index)
    pooled = torch.randint(100, (ROWS_PER_IMAGE, VALUES), generator=random, dtype=torch.uint8)
    pooled[:4].view(4, CLASSES, -1)[:, index % CLASSES] += 30
    ious = torch.zeros(ROWS_PER_IMAGE, CLASSES)
    ious[:4, index % CLASSES] = 1
    boxes, images = torch.zeros(len(ious), 4), torch.full((len(ious),), index % 7)
    return Examples(pooled, boxes, ious, F.pad(ious[..., None], (0, 3)), images)


def rows(count: str) -> None:
    def peak_gib() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    share = int(count) / FULL_ROWS
    stages.READ_AHEAD = max(1, int(share * stages.READ_AHEAD))  # So that all memory scales alike.
    with tempfile.TemporaryDirectory() as folder:
        run = stages.Runner(make_trainer(accelerator="cpu"), Path(folder), 0)
        few = run.each("examples", made_up_examples, 1)
        many = run.each("hard negatives", made_up_examples, int(count) // ROWS_PER_IMAGE)
        settings = Standardising.fit(many[0].pooled, 0.5), Labelling(1, 0.2), 0.3, 1.0, [[], [0]]
        fit_svms(list(range(CLASSES)), [few], *settings)  # Pays what does not grow with the rows.
        before, start = peak_gib(), time.process_time()
        run.together("svms", fit_svms, CLASSES, [many], *settings)
        spent, grown = time.process_time() - start, peak_gib() - before
    print(f"{spent:.1f} s; {int(count) * VALUES / 2**30:.3f} GiB of rows took {grown:.3f} GiB more")
    print(f"At {FULL_ROWS:,} rows: {before + grown / share:.1f} GiB")


if __name__ == "__main__":
    reuse_freed_memory()
    {"image": image, "rows": rows}[sys.argv[1]](sys.argv[2])
