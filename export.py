"""Run `python export.py --help` for examples."""

import hydra
from omegaconf import DictConfig

from detect import cli


@hydra.main("conf", "export", version_base="1.3")
def main(config: DictConfig) -> None:
    cli.run(cli.export, config)


if __name__ == "__main__":
    cli.start(main)
