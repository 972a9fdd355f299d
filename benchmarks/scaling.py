"""The cost of ten times the images: cold runs of `train.py` on the demo, at equal model size.

python benchmarks/scaling.py
"""

import tempfile
from collections.abc import Iterator

from harness import Cost, print_table, run_script

FEW = 20
SETTINGS = {
    "arpool": ["method.exemplars=6", "features.words=1024"],
    "midlevel": ["method.elements=100", "method.localisers=20"],
}


def train(method: str, images: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        places = f"run_dir={folder}/run", f"cache_dir={folder}/cache"
        return run_script(
            "train.py", f"method={method}", f"data.images={images}", *SETTINGS[method], *places
        )


def rows() -> Iterator[list[str]]:
    for method in SETTINGS:
        few, many = train(method, FEW), train(method, 10 * FEW)
        yield [
            method,
            f"{few.seconds:.0f} to {many.seconds:.0f}",
            f"{many.seconds / few.seconds:.1f}",
            f"{few.peak_gb:.1f} to {many.peak_gb:.1f}",
            f"{many.peak_gb / few.peak_gb:.1f}",
        ]


if __name__ == "__main__":
    print(f"From {FEW} to {10 * FEW} training images\n")
    print_table(["Method", "Seconds", "Ratio", "Peak GB", "Ratio"], rows())
