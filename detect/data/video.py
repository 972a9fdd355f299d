"""Reading and writing video a frame at a time, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detect.errors import InputError, check_count
from detect.files import atomic

TICK = Fraction(1, 90_000)
"""Seconds: the unit of time in a written video."""
MISSING_SECONDS = 0.5
"""A file that ends this long before its header says has been cut short."""


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: np.ndarray
    """(H, W, 3) uint8 RGB"""
    file: Path
    number: int
    """From 0, counting the frames that a stride passes over."""
    seconds: float
    """Since the first frame."""


class Video:
    """Every `stride`th frame of a file, turned as a player shows it unless `turn` is false."""

    def __init__(self, file: Path, stride: int = 1, turn: bool = True) -> None:
        check_count("stride", stride)
        self.file, self.stride, self.turn = file, stride, turn
        self.damage: str | None = None
        """Once it has been read, why it ended early, if it did."""
        with self._open() as (container, stream):
            self.rate: Fraction = stream.average_rate or stream.guessed_rate or Fraction(25)
            """Frames a second, in the file."""
            self.pixel_aspect: Fraction = stream.sample_aspect_ratio or Fraction(1)
            self._frames = stream.frames or int((container.duration or 0) / 1e6 * self.rate)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        try:
            import av
        except ModuleNotFoundError:
            raise InputError(f"{self.file}: video needs PyAV; pip install av") from None
        try:
            container = av.open(str(self.file.absolute()))
        except av.FFmpegError as error:
            raise InputError(f"{self.file}: the video cannot be read: {error.strerror}") from None
        with container:
            if (stream := container.streams.best("video")) is None:
                raise InputError(f"{self.file}: the file has no video in it")
            yield container, stream

    def __length_hint__(self) -> int:
        return -(-self._frames // self.stride)

    def __iter__(self) -> Iterator[Frame]:
        number = -1
        with self._open() as (container, stream):
            for number, frame in enumerate(self._decode(container, stream)):
                time = float(number / self.rate) if frame.time is None else frame.time
                if number == 0:
                    start, matrix = time, _display_matrix(frame) if self.turn else np.eye(2)
                    if matrix[0, 1] and stream.sample_aspect_ratio:
                        self.pixel_aspect = 1 / stream.sample_aspect_ratio
                if number % self.stride == 0:
                    pixels = _turned(frame.to_ndarray(format="rgb24"), matrix)
                    yield Frame(pixels, self.file, number, time - start)
        if number < 0:
            raise InputError(f"{self.file}: no frame of the video can be read")
        if self.damage:
            self.damage = f"{self.file}: all that follows frame {number}: {self.damage}"

    def _decode(self, container: Any, stream: Any) -> Iterator[Any]:
        """The frames before any damage."""
        import av

        self.damage, reached = None, 0.0
        try:
            for packet in container.demux():  # Sound too, since the header's duration covers it.
                if packet.pts is not None:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    reached = max(reached, float(end))
                if packet.stream is stream and packet.size:
                    if packet.is_corrupt:
                        self.damage = "the video is damaged"
                        break
                    yield from packet.decode()
        except av.FFmpegError as error:
            self.damage = f"the video is damaged ({error.strerror})"
        try:
            for frame in stream.decode(None):  # Those that the decoder still holds.
                frame.time_base = stream.time_base
                yield frame
        except av.FFmpegError as error:
            self.damage = self.damage or f"the video is damaged ({error.strerror})"
        if not self.damage and 0 < reached < (container.duration or 0) / 1e6 - MISSING_SECONDS:
            self.damage = "the file is cut short"


def _display_matrix(frame: Any) -> np.ndarray:
    """(2, 2) the quarter turns and flips that take a stored (x, y) row to where it is shown."""
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return np.eye(2)
    matrix = np.frombuffer(bytes(data), np.int32).reshape(3, 3)[:2, :2]
    return np.sign(matrix) * (abs(matrix) == abs(matrix).max(0))


def _turned(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    across, down = (-1 if sign < 0 else 1 for sign in matrix.sum(0))
    return (pixels.swapaxes(0, 1) if matrix[0, 1] else pixels)[::down, ::across]


@contextmanager
def writing(path: Path, like: Video) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that adds a picture, at a time in seconds, to a silent H.264 MP4."""
    import av

    with atomic(path) as scratch, av.open(str(scratch.absolute()), "w", "mp4") as container:
        rate = (like.rate / like.stride).limit_denominator(10_000)
        stream: Any = container.add_stream("libx264", rate, {"preset": "superfast", "crf": "21"})
        codec, last = stream.codec_context, -1

        def add(picture: Image.Image, seconds: float) -> None:
            nonlocal last
            width, height = (side + side % 2 for side in picture.size)  # Players need even sides.
            if last < 0:
                codec.width, codec.height = width, height
                codec.time_base, codec.sample_aspect_ratio = TICK, like.pixel_aspect
                codec.pix_fmt, codec.colorspace = "yuv420p", 6  # BT.601, as PyAV converts it.
            pixels = np.asarray(picture.crop((0, 0, width, height)))
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.time_base = TICK
            frame.pts = last = max(last + 1, round(seconds / TICK))
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode(None))
