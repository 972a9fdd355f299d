"""Each `midlevel` experiment's resolved settings, against the text of the paper."""

from operator import attrgetter

import pytest
from commands import ROOT

from detect import cli

PAPER = {
    # Section 3.1
    "proposals.kind": "selective_search",
    # Section 3.2
    "miner": "modes", "dilation": 1.25, "overhang": 0, "window_cells": 6,
    "features.kind": "hog", "features.upsample": 2,
    "features.levels_per_octave": 4, "features.test_levels_per_octave": 8,
    "pooler.kind": "maxima", "reach": 1, "all_levels": True, "response_threshold": None,
    # Section 3.3, which follows R-CNN in box regression.
    "positive_iou": 1, "negative_iou": 0.2, "positive_weight": 1, "nms_iou": 0.3, "box_iou": 0.6,
    # Steps that the paper does not have.
    "rescore": False, "blend": 0, "support": 0, "nesting": 0,
}  # fmt: skip


def row(elements, localisers, regions=5, box_regression=False, miner="modes"):
    return locals()


ROWS = {
    "table1_5region": row(500, 50),
    "table1_5region_bbreg": row(500, 50, box_regression=True),
    "table1_7region": row(500, 50, regions=7),
    "table1_7region_bbreg": row(500, 50, regions=7, box_regression=True),
    **{f"table2_top{n}": row(n, 0) for n in (100, 200, 300, 500)},
    **{f"table2_top{n}_50": row(n, 50) for n in (100, 200, 300, 500)},
    "table2_singh": row(200, 0, miner="singh"),
    "table3": row(500, 0),
    "table3_bbreg": row(500, 0, box_regression=True),
}


def test_every_experiment_is_a_row_of_the_paper():
    files = (ROOT / "conf/experiment").glob("midlevel_*.yaml")
    assert {file.stem.removeprefix("midlevel_") for file in files} == ROWS.keys()


@pytest.mark.parametrize("name", ROWS)
def test_an_experiment_has_the_papers_settings(name):
    config = cli.compose(f"experiment=midlevel_{name}")
    method, expected = cli.build_method(config), PAPER | ROWS[name]
    assert {key: attrgetter(key)(method) for key in expected} == expected
    assert method.proposals.adapt(500 * 375).limit == 2000
    assert config["data"]["format"] == ("voc2010" if name.startswith("table3") else "voc2007")
