"""Time each hot operation beside its peer, and report each benchmark's peak memory."""

import argparse
from pathlib import Path

from harness import run_script


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path, help="VOC2007, or a part of it")
    parser.add_argument("bccd", type=Path, help="the BCCD dataset")
    options = parser.parse_args()
    benchmarks = {
        "proposals": [options.voc],
        "solvers": [options.voc],
        "products": [],
        "whole": [options.bccd, "WBC"],
        "scaling": [],
    }
    for name, arguments in benchmarks.items():
        print(f"\n## {name}\n", flush=True)
        cost = run_script(f"benchmarks/{name}.py", *arguments, quiet=False)
        print(f"\n{cost.seconds:.0f} s, and at most {cost.peak_gb:.1f} GB with the peer")


if __name__ == "__main__":
    main()
