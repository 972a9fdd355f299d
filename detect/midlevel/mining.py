"""Mining elements: all of a class's candidates are refined together, then ranked.

Rounds alternate between two halves of the images, so that an element must fire on objects that
it was not just fitted to. Miners differ in how they start and how they refit an element.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import chunk_size, profile
from detect.features.llc import kmeans, nearest_words
from detect.hashing import sample
from detect.linear import fit_svm
from detect.midlevel.quantised import ByteElements, to_bytes
from detect.threads import on_threads

ROUNDS = 6


@dataclass(frozen=True)
class Firings:
    """The best patch of each of K elements in its top bags."""

    scores: Tensor
    """(K, B) the best score in every bag."""
    top: Tensor
    """(K, M) the best patch of each of the top M bags, as a row of `patches`, best first."""
    patches: Tensor
    """(B × P, D)"""

    def mean(self, count: int) -> Tensor:
        return F.embedding_bag(self.top[:, :count], self.patches, mode="mean")


def fire(elements: Tensor, bags: Tensor, count: int) -> Firings:
    """Run (K, D) elements over (B, P, D) bags, and keep at most `count` firings of each."""
    if profile(bags.device).byte_products:
        return _fire_bytes(elements, bags, count)
    patches, scores, top = bags.flatten(0, 1), [], []
    for some in elements.split(chunk_size(bags.device, len(patches), 2**23 - 1)):
        responses = (some @ patches.T).unflatten(1, bags.shape[:2])
        scores.append(responses.amax(2))
        best = scores[-1].topk(min(count, len(bags))).indices
        within = responses[torch.arange(len(some), device=bags.device)[:, None], best].argmax(2)
        top.append(best * bags.shape[1] + within)
    return Firings(torch.cat(scores), torch.cat(top), patches)


def _fire_bytes(elements: Tensor, bags: Tensor, count: int) -> Firings:
    patches, blocks = bags.flatten(0, 1), list(ByteElements.split(elements, 256))
    rounded = to_bytes(patches)
    found = on_threads(lambda block: block.best_in_bags(rounded, *bags.shape[:2]), blocks)
    scores, within = (torch.cat(pieces) for pieces in zip(*found))
    best = scores.topk(min(count, len(bags))).indices
    return Firings(scores, best * bags.shape[1] + within.gather(1, best), patches)


def _shift_means(elements: Tensor, positives: Firings, negatives: Firings, turn: int) -> Tensor:
    """The mean of the best positives, less 0.7 times the mean of the best negatives."""
    members = min(max(8, round(0.04 * positives.scores.shape[1])), 60)
    members = min(members, max(2, positives.scores.shape[1] // 2))
    return F.normalize(positives.mean(members) - 0.7 * negatives.mean(60), dim=1)


def _seek_modes(elements: Tensor, positives: Firings, negatives: Firings, turn: int) -> Tensor:
    """Doersch et al.'s objective without competition, on each element's cached firings:

        maximise Σ_pos [w·z - b]₊ - λ‖w‖²  subject to  Σ_neg [w·z - b]₊ = 1

    The constraint fixes b as a function of w, which leaves plain gradient ascent. Each step scales
    w and adds some firings to it, so the steps need only the firings' products with each other.
    """
    refined, decay = [], 2 * 0.02 * (turn + 1)
    step = chunk_size(elements.device, 2**16, 2**21)
    for w, on, off in zip(*(v.split(step) for v in (elements, positives.top, negatives.top))):
        z = torch.cat([positives.patches[on], negatives.patches[off]], 1)  # (K, M, D)
        basis = torch.cat([z, w[:, None] * (1 if turn else 2)], 1)
        products, amounts = basis @ z.mT, F.pad(torch.zeros_like(z[..., 0]), (0, 1), value=1)
        counts = torch.arange(1, off.shape[1] + 1, device=w.device)
        for _ in range(40):
            good, bad = (amounts[:, None] @ products)[:, 0].split([on.shape[1], off.shape[1]], 1)
            b = ((bad.sort(descending=True).values.cumsum(1) - 1) / counts).amax(1, keepdim=True)
            good, bad = (good > b).float(), (bad > b).float()
            firing = good.sum(1, keepdim=True)
            pulls = [good, -firing * bad / bad.sum(1, keepdim=True), torch.zeros_like(firing)]
            amounts += 0.05 * (torch.cat(pulls, 1) - decay * amounts) / firing.clamp(min=1)
        refined.append((amounts[:, None] @ basis)[:, 0])
    return torch.cat(refined)


def _fit_svms(elements: Tensor, positives: Firings, negatives: Firings, turn: int) -> Tensor:
    """Singh et al.: an SVM from each cluster's top 5 firings and its hard negatives."""
    weights = []
    for on, off in zip(positives.top[:, :5].split(16), negatives.top.split(16)):
        rows = torch.cat([positives.patches[on], negatives.patches[off]], 1)
        labels = F.pad(torch.ones_like(on), (0, off.shape[1]), value=-1).flatten()[:, None].float()
        own = torch.eye(len(on), device=on.device).repeat_interleave(rows.shape[1], 0)
        # Their C of 0.1 is for raw HOG, whose windows are about ten units long.
        weights.append(
            fit_svm(rows.flatten(0, 1), labels.expand_as(own), 10 * own, tolerance=0.02).weight
        )
    return F.normalize(torch.cat(weights), dim=1)


Refit = Callable[[Tensor, Firings, Firings, int], Tensor]
MINERS: dict[str, Refit] = {"means": _shift_means, "modes": _seek_modes, "singh": _fit_svms}


def rank_by_coverage(elements: Tensor, quality: Tensor, count: int) -> Tensor:
    """Greedily order `count` elements, so that any first few are the best few.

    An element gains its (K, B) `quality` on each object, with diminishing returns where chosen
    elements cover that object already. It is penalised for resembling a chosen one.
    """
    covered, alike = quality.new_zeros(quality.shape[1]), quality.new_zeros(len(quality))
    free, order = torch.ones_like(alike, dtype=torch.bool), []
    for _ in range(count):
        gain = quality @ (1 + covered).reciprocal() * (1 - alike.square()).square()
        best = gain.where(free, -1).argmax(0, keepdim=True)
        order.append(best)
        free.index_fill_(0, best, False)
        covered += quality[best][0]
        alike = alike.maximum(elements @ elements[best][0])
    return torch.cat(order)


def _cluster_seeds(patches: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Singh et al.'s start: k-means with a quarter as many clusters as patches."""
    points = patches[torch.randint(len(patches), (4 * count,), generator=random)]
    centres = kmeans(points, points[:count], 5)
    members = nearest_words(points, centres, 1)[:, 0].bincount(minlength=count)
    kept = max(int((members >= 3).sum()), count // 2)
    return F.normalize(centres[members.argsort(descending=True, stable=True)[:kept]], dim=1)


def mine(
    positives: Tensor,
    images: Tensor,
    negatives: Tensor,
    miner: str,
    seeds: int,
    count: int,
    random: torch.Generator,
) -> Tensor:
    """(count, D) unit elements, best first.

    Args:
        positives: (B, P, D) bags on objects, at least two.
        images: (B,) the image of each. Bags of one image fall in one half if they can.
        negatives: (B', P', D) bags of background, at least two.
        seeds: Candidates to refine, at least twice `count`.
    """
    distinct, which = images.unique(return_inverse=True)
    side = sample(len(distinct), len(distinct), random).to(images.device)[which] % 2
    if len(distinct) == 1:
        side = (torch.arange(len(images), device=images.device) >= len(images) // 2).long()
    halves = [(positives[side == half], negatives[half::2].contiguous()) for half in (0, 1)]
    patches = halves[1][0].flatten(0, 1)
    if miner == "singh":
        elements = _cluster_seeds(patches, seeds, random)
    else:
        elements = patches[torch.randint(len(patches), (seeds,), generator=random)]

    evidence = []
    for turn in range(ROUNDS):
        on, off = (fire(elements, bags, 64) for bags in halves[turn % 2])
        if turn >= ROUNDS - 2:  # Judge on both halves, each before it is fitted to again.
            beaten_by = off.scores.shape[1] - torch.searchsorted(
                off.scores.sort().values, on.scores
            )
            evidence.append((on.scores, beaten_by))
        elements = MINERS[miner](elements, on, off, turn)
    elements = F.normalize(elements, dim=1)
    scores, beaten_by = (torch.cat(values, 1) for values in zip(*evidence))
    if miner == "singh":
        best = scores.topk(min(10, scores.shape[1]))
        purity = (beaten_by.gather(1, best.indices) == 0).float().mean(1)
        return elements[(best.values.mean(1) + purity).topk(count).indices]
    return elements[rank_by_coverage(elements, (1 + beaten_by).reciprocal(), count)]
