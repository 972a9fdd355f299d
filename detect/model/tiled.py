"""Any detector on a large photo: choose a scale, detect in tiles, and join the results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from detect.boxes import sides
from detect.drawing.canvas import to_pil
from detect.model.detector import Detector, Outcome
from detect.model.explanation import Explanation
from detect.model.seams import Look, in_core, is_cut, merge, moved
from detect.model.tiling import Scale, Tile, Tiling
from detect.records import concatenate
from detect.scenes import Photo, Scene
from detect.structures import Detections
from detect.threads import image_batches, on_threads, workers

FAINT = 0.1
"""Less evidence counts as none. It is that of one box with a confidence of 0.56."""
CHANCE = 0.3
"""The evidence that false alarms may give a tile: that of one box with a confidence of 0.74."""
PROBES = 4
"""The most detailed tiles of each scale, on which the scales of a wider view are compared."""
UNKNOWN_SCALE = (
    "an image was shrunk to under half its size, and a model of format 1 does not know whether its "
    "training images were too. If objects are missed, retrain it, or give scale=NUMBER: the factor "
    "that brings objects to their size in training. scale=fit silences this"
)


def shrinks_blindly(detector: Detector, photo: tuple[int, int], scale: Scale) -> bool:
    """Whether to warn with `UNKNOWN_SCALE`."""
    unknown = scale == "auto" and detector.frontend.tiling.usual_pixels is None
    return unknown and detector.frontend.framing.factor(photo) < 0.5


def _detail(image: Tensor, tile: Tile) -> float:
    """The mean difference between pixels that are about four apart after scaling."""
    step = max(1, round(4 / tile.scale))
    points = tile.crop(image)[:, ::step, ::step].float()
    return float(sum(points.diff(dim=axis).abs().sum() for axis in (1, 2))) / points.numel()


@dataclass
class TiledPhoto:
    """A detector at work on one photo. It holds the maps of only a few tiles at a time."""

    detector: Detector
    photo: Photo
    image: Tensor
    device: torch.device
    looks: dict[Tile, Look] = field(default_factory=dict, init=False)

    @property
    def tiling(self) -> Tiling:
        return self.detector.frontend.tiling

    def detect(self, scale: Scale) -> Outcome:
        """As `Detector.forward`. Each detection records the tile that it was found in."""
        detector, tiling, size = self.detector, self.tiling, self.photo.size
        grids = tiling.grids(size, scale, detector.frontend.framing)
        grid = self._choose(grids) if len(grids) > 1 else grids[0]
        looks = self._answers(grid)
        if len(grid) > 1 and isinstance(scale, str) and tiling.large_classes().any():
            overview = grids[0][0] if len(grids[0]) == 1 else tiling.overview(size)
            looks.append(self._large_objects(overview, grid[0]))

        rules = size, detector.suppression.iou, detector.calibration.thresholds
        found, places = merge(looks, *rules)
        if places:  # Objects that are larger than the overlap get a tile of their own.
            tiles = [tiling.around(place, size, grid[0].scale) for place in places]
            found, _ = merge(looks + self._answers(tiles), *rules)
        candidates = [look.candidates for look in looks if look.candidates is not None]
        return found, concatenate(candidates) if candidates else None

    def explain(self, one: Detections) -> Explanation:
        """Why one of the detections from `detect` was made, as its tile showed it."""
        assert one.tiles is not None
        x1, y1, x2, y2, height, width = one.tiles[0].tolist()
        tile = Tile((x1, y1, x2, y2), (height, width))
        picture = to_pil(tile.crop(self.image))
        why = self.detector.explain(self._scene(tile), picture, moved(one, -x1, -y1))
        return why.moved(x1, y1)

    def _choose(self, grids: list[list[Tile]]) -> list[Tile]:
        """The grid at whose scale the photo looks most like the training photos.

        One tile of each grid is enough to recognise a sharper photo. A few more settle how wide a
        wider view is. Only if the first tiles show nothing at all is every tile searched.
        """
        ranked = [sorted(grid, key=partial(_detail, self.image), reverse=True) for grid in grids]
        best, evidence = self._compare([tiles[:1] for tiles in ranked])
        if evidence < FAINT:
            best, _ = self._compare(grids)
        elif best > 0:
            best, _ = self._compare([tiles[:PROBES] for tiles in ranked])
        return grids[best]

    def _compare(self, samples: list[list[Tile]]) -> tuple[int, float]:
        """The scale whose tiles win, or the first on a tie, and the most evidence in any tile."""
        self._look([tile for tiles in samples for tile in tiles])  # At once, to share the cores.
        evidence = [torch.tensor(list(map(self._evidence, self._look(own)))) for own in samples]
        # A finer tile shows less of the photo, so it stands for more. Weighting it by the whole
        # ratio of areas, the scale squared, would let a single mistake outvote a good coarse view.
        votes = [
            float((own - CHANCE).clamp(min=0).mean()) * tiles[0].scale ** 1.5
            for own, tiles in zip(evidence, samples)
        ]
        return votes.index(max(votes)), float(torch.cat(evidence).max())

    def _evidence(self, look: Look) -> float:
        """About how many sure, whole objects of a usual size a tile shows."""
        found = look.found[self.detector.calibration.confident(look.found)]
        found = found[~is_cut(found.boxes, look.tile, self.photo.size)]
        assert found.confidences is not None
        sizes = sides(found.boxes) * look.tile.scale
        usual = self.tiling.size_likelihood(sizes, found.labels)
        return float((usual * found.confidences**4).sum())

    def _large_objects(self, overview: Tile, tile: Tile) -> Look:
        """What a view of the whole photo finds that is over half a tile across."""
        (look,) = self._look([overview])
        large = sides(look.found.boxes).amax(1) > math.sqrt(math.prod(tile.extent)) / 2
        large &= self.tiling.large_classes()[look.found.labels]
        return replace(look, found=look.found[large])

    def _answers(self, tiles: Sequence[Tile]) -> list[Look]:
        """Each tile's look, without the cut boxes that a neighbour shows more of."""

        def useful(look: Look) -> Look:
            boxes, tile = look.found.boxes, look.tile
            kept = in_core(boxes, tile) | ~is_cut(boxes, tile, self.photo.size)
            return replace(look, found=look.found[kept])

        return list(map(useful, self._look(tiles)))

    def _look(self, tiles: Sequence[Tile]) -> list[Look]:
        new = [tile for tile in dict.fromkeys(tiles) if tile not in self.looks]
        batches = image_batches(new, self.tiling.tile_pixels, self.device)
        for looks in on_threads(self._detect, batches, workers(self.device)):
            self.looks.update((look.tile, look) for look in looks)
        return [self.looks[tile] for tile in tiles]

    def _detect(self, tiles: list[Tile]) -> list[Look]:
        scenes, looks = list(map(self._scene, tiles)), []
        self.detector.frontend.load(scenes)
        for tile, (found, candidates) in zip(tiles, self.detector.batch(scenes)):
            rows = torch.tensor([*tile.window, *tile.size]).expand(len(found), -1)
            found = replace(moved(found, *tile.window[:2]), tiles=rows)
            candidates = None if candidates is None else moved(candidates, *tile.window[:2])
            looks.append(Look(tile, found, candidates))
        return looks

    def _scene(self, tile: Tile) -> Scene:
        part = replace(self.photo, size=tile.extent, corner=tile.window[:2])
        scene = self.detector.frontend(part, partial(tile.pixels, self.image), self.device)
        return replace(scene, size=tile.size)
