"""The `arpool` experiments against Tsai, Hamsici and Yang (CVPR 2015)."""

from dataclasses import fields, replace

import pytest
import torch
from commands import build, runner

from detect.arpool.clustering import PartRules, cluster
from detect.cli import compose
from detect.data.demo import demo_dataset
from detect.features import layouts

STATED = {"N": 20, "N_train": 50, "L": 10, "exemplars": "auto", "nms_iou": 0.3, "transfer": "score"}
ABSENT = (
    "crowds", "prefer_labelled", "labelled_masks", "whole_box", "context", "true_boxes",
    "near_misses", "mirror", "likeness", "vote", "rescore", "box_regression", "blend", "support",
    "nesting", "dense_transfer", "edges", "heat_weight", "view_objects",
)  # fmt: skip
LEFT_OPEN = {"part_overlap": 0.5, "C": 1.0, "epsilon": 0.1}
CAPS = {"most_matches": 12_000, "most_negative_images": 1500, "most_hard_negatives": 4000}
UNUSED = {"finalists", "box_penalty"}
PARTS = {"features", "proposals", "pooler", "matching", "matching_words", "matching_root"}
EXPERIMENTS = {  # By default, VOC2007 trains on trainval and tests on test.
    "arpool_table2": ("region", "sift", "train", "val"),
    "arpool_table3_region": ("region", "sift", None, None),
    "arpool_table3_spm": ("spm", "sift", None, None),
    "arpool_table4_cnn": ("region", "fc7", None, None),
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_experiment_has_the_papers_settings(name):
    pooling, features, *splits = EXPERIMENTS[name]
    method, data = build(f"experiment={name}"), compose(f"experiment={name}")["data"]
    expected = STATED | dict.fromkeys(ABSENT, 0) | LEFT_OPEN | CAPS | {"pooling": pooling}
    settings = {field.name for field in fields(method)} - UNUSED - PARTS
    assert {key: getattr(method, key) for key in settings} == expected
    assert [data["format"], data["train"], data["test"]] == ["voc2007", *splits]
    assert (method.proposals.kind, method.proposals.limit) == ("selective_search", 2000)
    assert method.features.kind == features
    assert features == "sift" or method.features.warp
    sift = method.extractors()[-1]  # Clustering and matching are always on SIFT.
    assert (sift.kind, sift.words, sift.neighbours, sift.root) == ("sift", 8192, 5, False)


def test_masks_and_keypoints_choose_exemplars_only_if_preferred(tmp_path):
    method, full = build("features.words=32", "features.step_px=12"), demo_dataset("train", 7)

    def exemplars(labelled, prefer):
        samples = [
            replace(image, keypoints=image.keypoints * (index == labelled))
            for index, image in enumerate(full)
        ]
        data = method.prepare(runner(tmp_path), replace(full, samples=samples))
        return cluster(label, data, method.matcher(), 1, prefer)[0][0]

    posed = [image.labels[image.keypoints[..., 2].any(1)].tolist() for image in full]
    label = max(posed, key=len)[0]
    images = [index for index, labels in enumerate(posed) if label in labels][:2]
    assert [exemplars(index, True) for index in images] == images
    assert exemplars(images[0], False) == exemplars(images[1], False)


@pytest.mark.parametrize("whole_box", [False, True])
def test_both_poolings_hold_the_parts_and_the_whole_box_once(whole_box):
    parts = torch.zeros(2, 48, 48, dtype=torch.bool)
    parts[0, :24], parts[1, :, :24] = True, True
    layout = PartRules(3, 0.5, "both", whole_box, False, False).layout(parts)
    expected = torch.cat([layouts.from_parts(parts), layouts.PYRAMID])
    assert torch.equal(layout[layout.any((1, 2))], expected)
