import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kornia.color import rgb_to_hsv, rgb_to_lab
from kornia.filters import gaussian_blur2d, spatial_gradient
from torchvision.ops import box_iou, masks_to_boxes, nms

from detect.errors import InputError
from detect.proposals import selective_search
from detect.proposals.appearance import HALF_CONTRAST, SIGMA, measure
from detect.proposals.grouping import COLOUR_LENGTH, TEXTURE_LENGTH, Weights, describe, group
from detect.proposals.ranking import MAX_OVERLAP, _distinct
from detect.proposals.segmentation import STEPS, segment


def blobs(height, width, seed=0):
    """A smooth random (3, H, W) uint8 image."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(1, 3, height // 8 + 1, width // 8 + 1, generator=generator)
    return (F.interpolate(coarse, (height, width), mode="bilinear")[0] * 255).byte()


def neighbours(height, width):
    for y, x in itertools.product(range(height), range(width)):
        if x + 1 < width:
            yield (y, x), (y, x + 1)
        if y + 1 < height:
            yield (y, x), (y + 1, x)


def slow_segment(image, k, min_area):
    def weight(edge):
        p, q = edge
        return int(np.linalg.norm(image[:, *p] - image[:, *q]) * STEPS) / STEPS

    labels = np.arange(image[0].size).reshape(image.shape[1:])
    heaviest = np.zeros(labels.size)
    edges = sorted(neighbours(*labels.shape), key=weight)
    for p, q in edges:
        a, b = labels[p], labels[q]
        if a != b and all(weight((p, q)) <= heaviest[c] + k / (labels == c).sum() for c in (a, b)):
            labels[labels == max(a, b)] = min(a, b)
            heaviest[min(a, b)] = weight((p, q))
    for p, q in edges:
        a, b = labels[p], labels[q]
        if min((labels == a).sum(), (labels == b).sum()) < min_area:
            labels[labels == max(a, b)] = min(a, b)
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)


def slow_merges(segments, colour_bins, texture_bins, contrast, weights):
    """Each merged region's mask and the mean contrast of its outline, from the pixels."""

    def intersection(bins, a, b):
        first, second = (np.bincount(bins[:, m].ravel(), minlength=256) for m in (a, b))
        return np.minimum(first / first.sum(), second / second.sum()).sum()

    def border(a, b):
        crossings = ((p, q) for p, q in neighbours(*a.shape) if a[p] and b[q] or a[q] and b[p])
        return [max(contrast[p], contrast[q]) for p, q in crossings]

    def similarity(pair):
        a, b = labels == pair[0], labels == pair[1]
        ys, xs = np.nonzero(a | b)
        return (
            weights.colour * intersection(colour_bins, a, b)
            + weights.texture * intersection(texture_bins, a, b)
            - weights.size * len(ys) / a.size
            - weights.fill * ((np.ptp(ys) + 1) * (np.ptp(xs) + 1) - len(ys)) / a.size
            - weights.border * np.mean(border(a, b))
        )

    labels = segments.copy()
    for _ in range(segments.max()):
        pairs = {(labels[p], labels[q]) for p, q in neighbours(*labels.shape)}
        kept, absorbed = max((pair for pair in pairs if pair[0] != pair[1]), key=similarity)
        labels[labels == absorbed] = kept
        mask = labels == kept
        yield mask, np.mean(border(mask, ~mask) or [0])


@pytest.mark.parametrize("size", [(20, 27), (1, 30), (30, 1), (1, 1)])
@pytest.mark.parametrize(("k", "min_area"), [(20.0, 1), (20.0, 6), (150.0, 12)])
def test_segmentation_matches_loop(size, k, min_area):
    image = blobs(*size).float().numpy()
    np.testing.assert_array_equal(segment(image, k, min_area), slow_segment(image, k, min_area))


@pytest.mark.parametrize(
    "weights", [Weights(1.0, 1.0, 1.0, 1.0, 1.0), Weights(0.3, 2.0, 4.0, 0.5, 3.0)]
)
def test_grouping_matches_loop(weights):
    random, size = np.random.default_rng(0), (14, 17)
    segments = segment(random.uniform(0, 255, (3, *size)).astype(np.float32), 20.0, 6)
    assert segments.max() > 10
    pixels = (
        random.integers(COLOUR_LENGTH, size=(3, *size), dtype=np.uint8),
        random.integers(TEXTURE_LENGTH, size=(6, *size), dtype=np.uint8),
        random.random(size, np.float32),
    )
    tree = group(describe(segments, *pixels), weights)
    places = tree.spans[segments, 0]
    merges = slow_merges(segments, *pixels, weights)
    for region, (mask, contrast) in enumerate(merges, start=segments.max() + 1):
        first, end = tree.spans[region]
        np.testing.assert_array_equal((first <= places) & (places < end), mask)
        assert tree.contrasts[region] == pytest.approx(contrast, rel=1e-5)


@pytest.mark.parametrize("limit", [20, 1000])
def test_suppression_matches_torchvision(limit):
    corners = torch.rand(300, 4, generator=torch.Generator().manual_seed(0)) * 20
    boxes = corners + torch.tensor([0, 0, 30, 30])
    expected = nms(boxes, -torch.arange(300.0), 0.7)[:limit]
    assert _distinct(boxes.numpy(), 0.7, limit).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("size", "tolerance_px"),
    [((60, 80), 0), ((400, 480), 0), ((251, 333), 0.501)],  # Masks round to whole pixels.
    ids=["unreduced", "halved", "uneven"],
)
def test_masks_agree_with_boxes_and_areas(size, tolerance_px, device):
    regions = selective_search(blobs(*size))[::40].to(device)
    masks = regions.masks()
    assert len(regions) > 3 and masks.shape == (len(regions), *size)
    boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1], device=device)
    torch.testing.assert_close(boxes, regions.boxes, atol=tolerance_px, rtol=0)
    areas = masks.sum((1, 2)).float()
    torch.testing.assert_close(areas, regions.areas, atol=0, rtol=0.2 if tolerance_px else 0)


def test_finds_crowded_small_objects():
    image = blobs(377, 503) // 8 + 180
    corners = torch.cartesian_prod(torch.arange(5, 470, 41), torch.arange(5, 345, 41))
    for x, y in corners.tolist():
        image[:2, y : y + 28, x : x + 28] -= 90
    objects = torch.cat([corners, corners + 28], 1).float()
    assert box_iou(objects, selective_search(image).boxes).amax(1).min() > 0.7


def test_boxes_are_distinct_and_trees_compact():
    regions = selective_search(blobs(96, 128))
    assert box_iou(regions.boxes, regions.boxes).triu(1).max() <= MAX_OVERLAP + 1e-6
    assert regions.boxes.dtype == regions.areas.dtype == torch.float32
    assert regions.segments.dtype == regions.leaf_order.dtype == torch.int16


def test_smaller_limit_gives_a_prefix():
    image = blobs(96, 128)
    assert torch.equal(selective_search(image, limit=50).boxes, selective_search(image).boxes[:50])


def test_result_depends_only_on_pixels_and_seed():
    image = blobs(96, 128)
    channels_last = image.permute(1, 2, 0).contiguous().permute(2, 0, 1)
    expected = selective_search(image)
    with ThreadPoolExecutor(2) as pool:
        for regions in pool.map(selective_search, [image, channels_last] * 2):
            assert torch.equal(regions.boxes, expected.boxes)
            assert torch.equal(regions.spans, expected.spans)
    assert not torch.equal(selective_search(image, seed=1).spans, expected.spans)


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (8, 8), (69, 2750), (2750, 69)])
def test_odd_sizes(size):
    regions = selective_search(blobs(*size), limit=5)
    assert regions.masks().shape == (len(regions), *size)
    assert (regions.boxes >= 0).all()
    assert (regions.boxes[:, 2:] <= torch.tensor(size[::-1])).all()


@pytest.mark.parametrize("value", [0, 128, 255])
def test_flat_image_is_one_region(value):
    regions = selective_search(torch.full((3, 40, 50), value, dtype=torch.uint8))
    assert regions.boxes.tolist() == [[0, 0, 50, 40]]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"image": torch.zeros(3, 8, 8)}, "image"),
        ({"image": torch.zeros(8, 8, 3, dtype=torch.uint8)}, "image"),
        ({"image": torch.zeros(3, 0, 8, dtype=torch.uint8)}, "image"),
        ({"image": blobs(8, 8), "limit": 0}, "limit"),
        ({"image": blobs(8, 8), "seed": -1}, "seed"),
    ],
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises(InputError, match=f"^{name} must"):
        selective_search(**arguments)


def test_appearance_matches_kornia():
    image = torch.randint(256, (3, 20, 30), generator=torch.Generator().manual_seed(0)).byte()
    rgb = gaussian_blur2d(image[None] / 255, 3, (SIGMA, SIGMA), border_type="replicate")[0]
    hsv = rgb_to_hsv(rgb) * torch.tensor([255 / (2 * np.pi), 255, 255]).view(3, 1, 1)
    lab = rgb_to_lab(rgb) * torch.tensor([2.55, 2, 2]).view(3, 1, 1) + 128
    lab[0] -= 127.5
    slopes = spatial_gradient(lab[None])[0].flatten(0, 1)
    colours, colour_bins, texture_bins, contrast = measure(image)
    np.testing.assert_allclose(colours[:3], torch.stack([255 * rgb, hsv, lab]), atol=0.01)
    magnitude = slopes.norm(dim=0)
    np.testing.assert_allclose(contrast, magnitude / (magnitude + HALF_CONTRAST), atol=1e-4)
    assert (colour_bins[0, 1] == 16 + (16 * rgb[1]).int().numpy()).mean() > 0.99
    assert ((texture_bins % 8 >= 4) == (slopes >= 0).numpy()).mean() > 0.99
