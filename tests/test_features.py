import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from detect.features import Hog, Sift
from detect.features.hog import BYTE_SCALE, MIRROR, hog
from detect.features.llc import encode, kmeans, nearest_words
from detect.features.sift import MIRROR as SIFT_MIRROR
from detect.features.sift import dense_sift


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def slow_sift(grey, step, size):
    height, width = grey.shape
    radius = math.ceil(size / 2)
    kernel = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * (size / 6) ** 2))
    kernel = np.outer(kernel, kernel) / kernel.sum() ** 2
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(grey, radius, "edge"), kernel.shape)
    blurred = np.pad((windows * kernel).sum((2, 3)), 1, "edge")
    rows, columns = round(height / step), round(width / step)
    out = np.zeros((rows, columns, 4, 4, 8))
    for y, x in np.ndindex(height, width):
        dx = (blurred[y + 1, x + 2] - blurred[y + 1, x]) / 2
        dy = (blurred[y + 2, x + 1] - blurred[y, x + 1]) / 2
        turn = math.atan2(dy, dx) / (math.pi / 4)
        votes = np.array([max(0, 1 - abs((turn - k + 4) % 8 - 4)) for k in range(8)])
        for row, column, i, j in np.ndindex(rows, columns, 4, 4):
            down = 1 - abs(y + 0.5 - (row + 0.5) * height / rows - (i - 1.5) * size) / size
            across = 1 - abs(x + 0.5 - (column + 0.5) * width / columns - (j - 1.5) * size) / size
            if down > 0 and across > 0:
                out[row, column, i, j] += votes * math.hypot(dx, dy) * down * across
    out = out.reshape(rows, columns, 128)
    out = np.minimum(out / np.linalg.norm(out, axis=2, keepdims=True), 0.2)
    return np.sqrt(out / out.sum(2, keepdims=True))


@pytest.mark.parametrize("size", [3, 4])
def test_sift_matches_loop(size, device):
    grey = noise(17, 23)
    fast = dense_sift(grey[None, None].to(device), 6, size)[0].cpu()
    # The root magnifies float32 rounding in bins that are nearly empty.
    np.testing.assert_allclose(fast, slow_sift(grey.double().numpy(), 6, size), atol=1e-3)


def test_flat_patches_have_no_code(device):
    sift = Sift(words=8, codebook=noise(8, 128).to(device))
    ((level,),) = sift([torch.full((3, 30, 40), 90, dtype=torch.uint8, device=device)])
    assert level.values.shape == (5, 7, 10)
    assert not level.values.any()


def test_mirrored_codes_are_the_codes_of_the_mirrored_image(device):
    image = (noise(3, 40, 52) * 255).byte().to(device)
    descriptors = Sift().describe(image[None] / 255).flatten(0, 3)
    sift = Sift().with_codebook(descriptors, 32)
    (plain,), (flipped,) = sift([image, image.flip(2)])
    mirrored = sift.mirror(plain)
    same = mirrored.words == flipped.words
    assert same.float().mean() > 0.99  # Ties between words can fall either way.
    assert (mirrored.values.int() - flipped.values.int())[same].abs().max() <= 1


@pytest.mark.parametrize("count", [1, 5])
def test_nearest_words_match_sorted_distances(count, device):
    points, words = noise(50, 8), noise(150, 8, seed=1)
    nearest = nearest_words(points.to(device), words.to(device), count).cpu()
    assert torch.equal(nearest, torch.cdist(points, words).argsort(1)[:, :count])


def test_llc_matches_loop(device):
    points, words = noise(20, 16), noise(40, 16, seed=1)
    nearest, weights = encode(points.to(device), words.to(device), 5)
    for point, own, fast in zip(points.numpy(), nearest.tolist(), weights.cpu()):
        assert own == list(np.argsort(np.linalg.norm(words.numpy() - point, axis=1))[:5])
        offsets = words.numpy()[own] - point
        gram = offsets @ offsets.T
        slow = np.linalg.solve(gram + 1e-4 * np.trace(gram) * np.eye(5), np.ones(5))
        np.testing.assert_allclose(fast, slow / slow.sum(), atol=1e-5)


def test_kmeans_finds_separate_clouds(device):
    truth = torch.tensor([[0.0, 0], [10, 0], [0, 10]])
    points = (truth.repeat(50, 1) + noise(150, 2) - 0.5).to(device)
    torch.testing.assert_close(kmeans(points, points[:3], 5).cpu(), truth, atol=0.15, rtol=0)


def slow_hog(image):
    _, height, width = image.shape
    rows, columns = height // 8, width // 8
    histogram = np.zeros((rows, columns, 18))
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            pairs = zip(
                image[:, y, x + 1] - image[:, y, x - 1], image[:, y + 1, x] - image[:, y - 1, x]
            )
            dx, dy = max(pairs, key=lambda pair: math.hypot(*pair))
            best = max(
                range(18),
                key=lambda o: dx * math.cos(o * math.pi / 9) + dy * math.sin(o * math.pi / 9),
            )
            for row, column in np.ndindex(rows, columns):
                down, across = (
                    1 - abs((y + 0.5) / 8 - 0.5 - row),
                    1 - abs((x + 0.5) / 8 - 0.5 - column),
                )
                histogram[row, column, best] += math.hypot(dx, dy) * max(down, 0) * max(across, 0)
    unsigned = histogram[..., :9] + histogram[..., 9:]
    energy = (unsigned**2).sum(2)
    out = np.zeros((rows - 2, columns - 2, 31))
    for y, x in np.ndindex(rows - 2, columns - 2):
        for j, (top, left) in enumerate([(y + 1, x + 1), (y, x + 1), (y + 1, x), (y, x)]):
            norm = 1 / math.sqrt(energy[top : top + 2, left : left + 2].sum() + 1e-4)
            signed = np.minimum(histogram[y + 1, x + 1] * norm, 0.2)
            out[y, x, :18] += 0.5 * signed
            out[y, x, 18:27] += 0.5 * np.minimum(unsigned[y + 1, x + 1] * norm, 0.2)
            out[y, x, 27 + j] = 0.2357 * signed.sum()
    return out


def test_hog_matches_loop(device):
    images = torch.stack([noise(3, 32, 48), torch.zeros(3, 32, 48)])
    fast = hog(images.to(device)).cpu()
    np.testing.assert_allclose(fast[0], slow_hog(images[0].double().numpy() * 255), atol=1e-5)
    assert not fast[1].any()


def test_mirroring_hog_equals_hog_of_the_mirror(device):
    image = noise(1, 3, 40, 56).to(device)
    torch.testing.assert_close(hog(image).flip(2)[..., list(MIRROR[:31])], hog(image.flip(3)))


def test_a_cpu_gives_the_pyramid_that_a_gpu_does(request):
    images = F.interpolate(noise(2, 3, 40, 30), (101, 75), mode="bicubic").clamp(0, 1)
    by_level = Hog(levels_per_octave=2, upsample=2).extract(images)
    request.getfixturevalue("like_a_gpu")
    on_canvas = Hog(levels_per_octave=2, upsample=2).extract(images)
    for one, other in zip(by_level[1], on_canvas[1], strict=True):
        # A gradient between two directions can round to either.
        errors = (one.values.float() - other.values).abs()
        assert errors.mean() < 0.02 and errors[..., 31:].max() <= 1


def test_each_level_is_the_hog_of_its_own_padded_image(device, like_a_gpu):
    images = noise(2, 3, 96, 128).to(device)
    pyramids = Hog(levels_per_octave=2, upsample=2).extract(images)
    assert [level.values.shape[:2] for level in pyramids[0][:3]] == [(26, 34), (19, 25), (14, 18)]
    for level in pyramids[1]:
        size = [8 * (cells - 2) for cells in level.values.shape[:2]]
        scaled = F.interpolate(images[1:], size, mode="bilinear", antialias=True)
        alone = hog(F.pad(scaled, [24] * 4, mode="replicate"))[0, 1:-1, 1:-1]
        expected = (alone * BYTE_SCALE).clamp(max=255)
        torch.testing.assert_close(level.values[..., :31].float(), expected, atol=0.51, rtol=0)
        whole = level.to_cells(torch.tensor([0.0, 0, 128, 96], device=device)).cpu()
        torch.testing.assert_close(whole, torch.tensor([1, 1, size[1] / 8 + 1, size[0] / 8 + 1]))


def test_levels_per_octave_are_set_apart_for_testing():
    training = Hog(levels_per_octave=4, test_levels_per_octave=8, upsample=1)
    assert training.for_testing().grids(200, 300)[::2] == training.grids(200, 300)


def test_sift_is_the_same_when_binned_in_pieces(monkeypatch):
    grey = noise(1, 1, 50, 131)
    whole = dense_sift(grey, 6, 8)
    monkeypatch.setattr("detect.features.sift.POINTS_ON_CPU", 3)
    torch.testing.assert_close(dense_sift(grey, 6, 8), whole)


@pytest.mark.parametrize(("pairs", "count"), [(3, 5), (16, 1), (75, 5)])
def test_search_among_mirrored_words_finds_the_nearest(pairs, count):
    vectors = F.normalize(noise(pairs + 101, 128) ** 4)
    even, points = vectors[:pairs], torch.cat([vectors[1:], torch.eye(128)[:1], 0 * vectors[:1]])
    words = torch.stack([even, even[:, SIFT_MIRROR]], 1).flatten(0, 1)
    found, distances = nearest_words(points, words, count, SIFT_MIRROR), torch.cdist(points, words)
    nearest = distances.topk(count, largest=False).values
    torch.testing.assert_close(distances.gather(1, found) ** 2, nearest**2, atol=3e-4, rtol=0)
    assert all(len(set(own)) == count for own in found.tolist())


def test_plain_sift_is_rootsift_squared():
    grey = noise(1, 1, 30, 41)
    expected = F.normalize(dense_sift(grey, 6, 4) ** 2, dim=3)
    torch.testing.assert_close(dense_sift(grey, 6, 4, root=False), expected)
