"""The Python interface: load a model, detect, draw and explain."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

import detect.arpool.head  # noqa: F401  Importing a part's module lets a checkpoint name it.
import detect.midlevel.averaging  # noqa: F401
import detect.midlevel.head  # noqa: F401
import detect.model.edges  # noqa: F401
from detect.data.images import ImageSource, load_image
from detect.data.video import Frame, Video
from detect.data.walk import find_images, is_video
from detect.devices import choose_device
from detect.errors import InputError, check_count, check_flag
from detect.model.calibration import Confidence
from detect.model.checkpoint import load_model
from detect.model.detector import Detector
from detect.model.framing import Framing
from detect.model.tiled import UNKNOWN_SCALE, TiledPhoto, shrinks_blindly
from detect.model.tiling import Scale, check_scale
from detect.proposals import selective_search
from detect.result import Result
from detect.scenes import Photo, Scene
from detect.structures import Regions
from detect.threads import batch_size, streamed, workers

T = TypeVar("T")
Item = ImageSource | Frame
Loaded = tuple[Tensor, Photo, Callable[[], Tensor]]
"""An image, and a way to get it again that is safe from the caller's reuse of its source."""


@dataclass(frozen=True)
class Options:
    """How to read images and which detections to keep. `Model.detect` explains each."""

    threshold: float | None = None
    confidence: Confidence = None
    exif: bool = True
    bgr: bool = False
    scale: Scale = "auto"


def _read(source: Item, options: Options) -> Loaded:
    if not isinstance(source, str | Path):
        name = str(source.file.absolute()) if isinstance(source, Frame) else ""
        image = load_image(source.pixels if isinstance(source, Frame) else source, options.exif)
        if options.bgr and isinstance(source, np.ndarray | Tensor):
            image = image.flip(0)
        return image, Photo((image.shape[1], image.shape[2]), name), lambda: image
    file = Path(source).expanduser().absolute()
    if is_video(file):
        raise InputError(f"{source} is a video; loop over model.stream({str(source)!r})")
    image, written = load_image(source, options.exif), file.stat().st_mtime_ns

    def again() -> Tensor:
        if file.is_file() and file.stat().st_mtime_ns != written:
            raise InputError(f"{file} has changed since it was detected; pass its pixels instead")
        return load_image(file, options.exif)

    return image, Photo((image.shape[1], image.shape[2]), str(file)), again


def _is_many(images: Any) -> bool:
    """Whether this is a folder or an iterable of images. Some single images are iterable too."""
    if isinstance(images, str | Path):
        return Path(images).expanduser().is_dir()
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim == 4
    is_encoded = isinstance(images, bytes | bytearray | memoryview | io.IOBase)
    return isinstance(images, Iterable) and not (is_encoded or hasattr(images, "read"))


def _checked(_: object, outcome: Result | InputError) -> Result:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


class Model:
    """A trained detector. Get one from `load`."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        self.detector, self.device = detector.to(device), device

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.detector.category_ids)

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's lowest score worth showing, chosen on held-out training images."""
        return self.detector.calibration.thresholds

    @overload
    def detect(  # type: ignore[overload-overlap]  # A path is an iterable of strings.
        self,
        images: ImageSource,
        threshold: float | None = None,
        *,
        confidence: Confidence = None,
        scale: Scale = "auto",
        exif: bool = True,
        bgr: bool = False,
    ) -> Result: ...
    @overload
    def detect(
        self,
        images: Iterable[ImageSource],
        threshold: float | None = None,
        *,
        confidence: Confidence = None,
        scale: Scale = "auto",
        exif: bool = True,
        bgr: bool = False,
    ) -> list[Result]: ...
    def detect(
        self,
        images: Any,
        threshold: float | None = None,
        *,
        confidence: Confidence = None,
        scale: Scale = "auto",
        exif: bool = True,
        bgr: bool = False,
    ) -> Result | list[Result]:
        """Find objects, with boxes in the pixels of the image as given.

        Args:
            images: A path, a file's bytes, an open file, a PIL image, an (H, W, 3) RGB array or a
                (3, H, W) tensor. A folder, or any iterable of images, gives a list of results.
            threshold: The lowest score to keep. By default, each class's own. `-math.inf` keeps
                every box that survives suppression.
            confidence: The lowest confidence to keep, from 0 to 1, in place of the classes' own
                thresholds: one number, a dict by class name, or a list in the order of `classes`.
            scale: `auto` tries an image that is much larger than the training images at the scales
                that it could mean. `fit` frames it as in training. A number scales it, in tiles.
            exif: Whether to turn images as their EXIF orientation says.
            bgr: Whether arrays and tensors are in OpenCV's order, with blue first.
        """
        options = Options(threshold, confidence, exif, bgr, scale)
        if not _is_many(images):
            return next(self.process([images], options, _checked))
        listed = find_images(images) if isinstance(images, str | Path) else images
        return list(self.process(listed, options, _checked))

    def stream(
        self,
        source: ImageSource | Iterable[ImageSource],
        threshold: float | None = None,
        *,
        stride: int = 1,
        **options: Any,
    ) -> Iterator[Result]:
        """`detect`, one result at a time and in constant memory, with the same `options`.

        Args:
            source: A video, a folder, a glob pattern, or any iterable of images, even an endless
                one. To keep every core busy, it is read a few images ahead.
            stride: Take every so many frames of each video, or images of an iterable.
        """
        check_count("stride", stride)
        chosen = Options(threshold, **options)
        items: Any = source if _is_many(source) else [source]
        if not isinstance(source, str | Path):
            taken = items[::stride] if isinstance(items, list) else islice(items, 0, None, stride)
            return self.process(taken, chosen, _checked)

        def results(files: list[Path]) -> Iterator[Result]:
            yield from self.process([f for f in files if not is_video(f)], chosen, _checked)
            for file in filter(is_video, files):
                yield from self.process(video := Video(file, stride, chosen.exif), chosen, _checked)
                if video.damage:
                    warnings.warn(f"Skipped {video.damage}", stacklevel=2)

        return results(find_images(source, videos=True))

    def scene(self, photo: Photo, image: Tensor) -> Scene:
        framed = self.detector.frontend.framing(image)
        return self.detector.frontend(photo, lambda: framed, self.device)

    def process(
        self,
        images: Iterable[Item],
        options: Options,
        finish: Callable[[int, Result | InputError], T],
    ) -> Iterator[T]:
        """Yield `finish(position, result or error)` for each image. It runs on worker threads."""
        check_flag("exif", options.exif)
        check_flag("bgr", options.bgr)
        check_scale(options.scale)
        detector, frontend = self.detector, self.detector.frontend
        select = detector.selector(options.threshold, options.confidence)
        is_listed, count = isinstance(images, Sequence), workers(self.device)

        def jobs() -> Iterator[tuple[int, Frame | None, Callable[[], Loaded]]]:
            for position, item in enumerate(images):
                read: Callable[[], Any] = partial(_read, item, options)
                if not (is_listed or isinstance(item, str | Path | Frame)):
                    read = partial(tuple, read())  # Now, before an iterator reuses its buffer.
                yield position, item if isinstance(item, Frame) else None, read

        def work(batch: list[tuple[int, Frame | None, Callable[[], Loaded]]]) -> list[T]:
            outcomes: dict[int, Result | InputError] = {}
            scenes, found, origins = {}, {}, dict[int, dict[str, Any]]()
            for position, frame, read in batch:
                try:
                    image, photo, pixels = read()
                    if shrinks_blindly(detector, photo.size, options.scale):
                        warnings.warn(UNKNOWN_SCALE, stacklevel=1)
                    if frontend.tiling.applies(photo.size, options.scale):
                        tiled = TiledPhoto(detector, photo, image, self.device)
                        found[position], _ = tiled.detect(options.scale)
                    else:
                        scenes[position] = self.scene(photo, image)
                except InputError as error:
                    outcomes[position] = error
                    continue
                moment = {"frame": frame.number, "seconds": frame.seconds} if frame else {}
                origins[position] = {"model": self, "pixels": pixels, "photo": photo, **moment}
            frontend.load(whole := list(scenes.values()))
            found |= {position: own for position, (own, _) in zip(scenes, detector.batch(whole))}
            for position, own in found.items():
                outcomes[position] = Result(**vars(select(own)), **origins[position])
            return [finish(position, outcomes[position]) for position, *_ in batch]

        expected, waiting = length_hint(images), jobs()
        size = batch_size(expected, frontend.framing.pixels, self.device)
        batches = iter(lambda: list(islice(waiting, size)), [])
        threads = min(count, expected) if is_listed else count
        return (one for batch in streamed(work, batches, threads) for one in batch)

    def __repr__(self) -> str:
        features = self.detector.frontend.extractors[0].title
        return f"<Model: {self.detector.head.title} on {features}, for {', '.join(self.classes)}>"


def load(
    path: str | Path,
    device: str | torch.device = "auto",
    weights: str | Path | None = None,
    proposals: str | Path | None = None,
) -> Model:
    """Open a `model.ckpt`.

    Args:
        device: `auto` is CUDA if there is one, or else the CPU.
        weights: A local file with the backbone's weights, in place of the download.
        proposals: The boxes of the images to come, for a model trained with `proposals=file`.

    Raises:
        InputError: The file is missing, damaged, foreign or too new, or the weights are wrong.
    """
    device, files = choose_device(device), (str(f) if f else None for f in (weights, proposals))
    return Model(load_model(Path(path)).open(device, *files), device)


def propose(image: ImageSource, seed: int = 0) -> Regions:
    """Up to 2,000 ranked regions by selective search: `.boxes`, and `.masks()` on request."""
    pixels, framing = load_image(image), Framing()
    size = pixels.shape[1], pixels.shape[2]
    regions, scale = selective_search(framing(pixels), seed=seed), framing.scale(size)
    boxes = clip_boxes_to_image(regions.boxes / scale, size)
    return replace(regions, size=size, boxes=boxes, areas=regions.areas / scale[:2].prod())
