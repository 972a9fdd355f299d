import pytest
import torch
from pycocotools import mask as rle

from detect.data.demo import demo_dataset
from detect.errors import InputError

# pycocotools raises this warning on each decode under NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture(scope="module")
def demo():
    return demo_dataset("test")


def test_a_scene_depends_only_on_its_split_and_position(demo):
    for again, sample in zip(demo_dataset("test", 3), demo):
        assert (again.id, again.digest) == (sample.id, sample.digest)
        assert torch.equal(again.source, sample.source)
        assert torch.equal(again.keypoints, sample.keypoints)
    digests = [sample.digest for sample in (*demo, *demo_dataset("train", 3))]
    assert len(set(digests)) == len(digests) == 63


def test_classes_are_balanced(demo):
    counts = torch.cat([sample.labels for sample in demo]).bincount()
    assert len(counts) == len(demo.classes) == 3
    assert counts.min() > 0.6 * counts.max()


def test_masks_are_solid_disjoint_and_fill_their_boxes(demo):
    for sample in demo:
        assert sample.source.shape == (3, *sample.size)
        masks = torch.from_numpy(rle.decode(list(sample.masks))).permute(2, 0, 1)
        assert 1 <= len(masks) <= 3
        assert masks.sum(0).max() == 1
        for mask, box in zip(masks, sample.boxes):
            y, x = mask.nonzero().T
            assert box.tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1]
            assert mask.sum() > 0.25 * (box[2:] - box[:2]).prod()


def test_visible_keypoints_lie_on_their_object_and_some_are_hidden(demo):
    for sample in demo:
        for mask, label, keypoints in zip(sample.masks, sample.labels, sample.keypoints):
            assert len(keypoints) == len(demo.keypoint_names[demo.classes[label]])
            x, y, visibility = keypoints.long().T.numpy()
            assert (rle.decode(mask)[y, x] == visibility - 1).all()
    hidden = torch.cat([sample.keypoints[..., 2] for sample in demo]) == 1
    assert 0 < hidden.float().mean() < 0.1


@pytest.mark.parametrize(("split", "images"), [("val", None), ("train", 0)])
def test_bad_arguments_are_refused(split, images):
    with pytest.raises(InputError, match="demo"):
        demo_dataset(split, images)
