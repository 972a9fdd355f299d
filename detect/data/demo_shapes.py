"""The demo's figures and props, as rounded parts on jointed skeletons.

A point is a complex number `x + yj` with y pointing down, so a rotation is a product. Figures face
right. Angles are in degrees, clockwise from the x axis: 90 is straight down.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from random import Random
from typing import Self


class Tone(Enum):
    """A part's shade of its shape's colour."""

    MAIN = auto()
    SHADE = auto()
    DARK = auto()
    LIGHT = auto()


@dataclass(frozen=True)
class Part:
    """All that lies within `radius` of a point, a chain of segments or, if `closed`, a polygon."""

    points: Sequence[complex]
    radius: float
    tone: Tone = Tone.MAIN
    closed: bool = False


@dataclass(frozen=True)
class Shape:
    """Parts from back to front, and named keypoints."""

    parts: Sequence[Part]
    keypoints: dict[str, complex] = field(default_factory=dict)

    def moved(self, move: Callable[[complex], complex], scale: float = 1) -> Self:
        """Apply `move` to every point, and `scale` to every radius."""
        parts = [
            replace(part, points=[move(point) for point in part.points], radius=part.radius * scale)
            for part in self.parts
        ]
        keypoints = {name: move(point) for name, point in self.keypoints.items()}
        return replace(self, parts=parts, keypoints=keypoints)

    def bounds(self) -> tuple[complex, complex]:
        """The top left and bottom right corners."""
        discs = [(point, part.radius) for part in self.parts for point in part.points]
        return (
            complex(min(p.real - r for p, r in discs), min(p.imag - r for p, r in discs)),
            complex(max(p.real + r for p, r in discs), max(p.imag + r for p, r in discs)),
        )


def turn(degrees: float) -> complex:
    return cmath.rect(1, math.radians(degrees))


def _limb(
    rng: Random, root: complex, lengths: Sequence[float], angles: Sequence[float]
) -> list[complex]:
    """The joints of a chain of bones, each a few degrees off its given angle."""
    joints = [root]
    for length, angle in zip(lengths, angles):
        joints.append(joints[-1] + length * turn(angle + rng.uniform(-6, 6)))
    return joints


def _panel(left: float, top: float, right: float, bottom: float, tone: Tone) -> Part:
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return Part([complex(*corner) for corner in corners], 1, tone, closed=True)


def robot(rng: Random) -> Shape:
    poses = [  # back arm, front arm, back leg, front leg
        [(115, 95), (65, 85), (97, 92), (83, 88)],  # standing
        [(150, 100), (40, -45), (115, 140), (45, 90)],  # running
        [(200, 245), (-20, -65), (118, 100), (62, 80)],  # cheering
        [(135, 75), (0, -60), (95, 92), (78, 90)],  # waving
    ]
    pose = rng.choice(poses)
    arms = [_limb(rng, root, (17, 17), bend) for root, bend in zip((-14 - 11j, 14 - 9j), pose)]
    legs = [_limb(rng, root, (17, 17), bend) for root, bend in zip((-9 + 17j, 9 + 17j), pose[2:])]
    parts = [
        *(Part(leg, 7.5, Tone.SHADE) for leg in legs),
        *(Part([leg[-1] - 1 + 3j, leg[-1] + 9 + 3j], 5.5) for leg in legs),
        *(Part(arm, 6.5, Tone.SHADE) for arm in arms),
        *(Part(arm[-1:], 7) for arm in arms),
        _panel(-17, -19, 17, 19, Tone.MAIN),
        Part([2 - 11j, 13 - 4j, 2 + 3j], 1, Tone.LIGHT, closed=True),
        *(Part([-12 + y, -4 + y], 0.6, Tone.DARK) for y in (3j, 8j, 13j)),
        Part([-7 - 40j, -16 - 49j], 2.5, Tone.SHADE),
        Part([-11 - 44j, 10 - 44j, 25 - 27j, 25 - 21j, -11 - 21j], 1, closed=True),
        Part([5 - 35j], 5, Tone.LIGHT),
        Part([7 - 35j], 1.5, Tone.DARK),
        Part([11 - 25j, 24 - 25j], 0.5, Tone.DARK),
    ]
    names = ("back_hand", "front_hand", "back_foot", "front_foot")
    ends = {name: limb[-1] for name, limb in zip(names, arms + legs)}
    return Shape(parts, {"head": 1 - 33j, "hip": 17j, **ends})


def horse(rng: Random) -> Shape:
    poses = [  # pitch of the body, neck and head, hind leg, foreleg, tail
        (0, (-58, 30), (98, 88), (88, 90), (125, 100)),  # standing
        (0, (-35, 25), (130, 155), (35, 70), (190, 165)),  # galloping
        (0, (22, 75), (100, 90), (92, 90), (130, 105)),  # grazing
        (-28, (-50, 40), (118, 112), (35, 105), (165, 135)),  # rearing
    ]
    pitch, neck_bend, hind_bend, fore_bend, tail_bend = rng.choice(poses)
    neck, head, nose = _limb(rng, 22 - 3j, (27, 19), neck_bend)
    tail = _limb(rng, -33 - 7j, (12, 14), tail_bend)
    far_legs, near_legs = (
        [
            _limb(rng, root + shift, (19, 18), [angle - shift for angle in bend])
            for root, bend in ((-24 + 7j, hind_bend), (17 + 7j, fore_bend))
        ]
        for shift in (7, 0)
    )
    crest = -1j * (head - neck) / abs(head - neck)
    brow = -1j * (nose - head) / abs(nose - head)
    parts = [
        *(Part(leg, 5, Tone.SHADE) for leg in far_legs),
        Part(tail, 5, Tone.SHADE),
        *(Part(leg, 5.8) for leg in near_legs),
        *(Part(leg[-1:], 4.5, Tone.DARK) for leg in far_legs + near_legs),
        Part([neck + 9 * crest, head + 8 * crest], 5, Tone.SHADE),
        Part([neck, head], 9.5),
        Part([-20, 17], 16),
        _panel(-11, -16, 6, 1, Tone.LIGHT),
        Part([head, head + 14 * brow * turn(-25)], 3),
        Part([head, nose], 8),
        Part([head + 0.2 * (nose - head) + 2 * brow], 1.2, Tone.DARK),
        Part([nose], 5, Tone.LIGHT),
    ]
    keypoints = {
        "nose": nose,
        "poll": head,
        "saddle": -2 - 8j,
        "tail": tail[-1],
        "hind_hoof": near_legs[0][-1],
        "front_hoof": near_legs[1][-1],
    }
    return Shape(parts, keypoints).moved(lambda point: point * turn(pitch))


def digger(rng: Random) -> Shape:
    poses = [  # boom, stick, bucket
        (-68, 62, 140),  # folded
        (-42, 20, 80),  # reaching
        (-72, -15, 40),  # lifting
        (-22, 75, 150),  # digging
    ]
    root, elbow, wrist, tip = _limb(rng, 12 - 6j, (36, 28, 17), rng.choice(poses))
    scoop = [wrist + (tip - wrist) * point for point in (0, 0.1 - 0.6j, 0.7 - 0.7j, 1.1)]
    parts = [
        Part([root, elbow], 7.5),
        Part([elbow, wrist], 6),
        Part([elbow], 2.5, Tone.LIGHT),
        Part(scoop, 3, Tone.SHADE, closed=True),
        Part([-29 + 21j, 18 + 21j], 11, Tone.SHADE),
        *(Part([x + 21j], 5, Tone.LIGHT) for x in (-29, -13, 2, 18)),
        _panel(-38, -12, 21, 9, Tone.MAIN),
        Part([-19 - 37j, 1 - 37j, 9 - 12j, -19 - 12j], 2, closed=True),
        Part([-13 - 31j, -3 - 31j, 2 - 16j, -13 - 16j], 1, Tone.LIGHT, closed=True),
        *(Part([x - 6j, x + 3j], 0.5, Tone.DARK) for x in (-32, -26, -20)),
    ]
    keypoints = {
        "roof": -9 - 37j,
        "back_wheel": -29 + 21j,
        "front_wheel": 18 + 21j,
        "elbow": elbow,
        "wrist": wrist,
        "bucket": tip,
    }
    return Shape(parts, keypoints)


def tree(rng: Random) -> Shape:
    crown = [Part([rng.uniform(9, 14) * turn(angle)], 13) for angle in range(-90, 270, 72)]
    return Shape([Part([0, 42j], 4, Tone.SHADE), *crown])


def house(rng: Random) -> Shape:
    half = rng.uniform(18, 28)
    roof = Part([-half - 5, -1j * rng.uniform(14, 24), half + 5], 1, Tone.SHADE, closed=True)
    window, door = _panel(-14, 8, -5, 17, Tone.LIGHT), _panel(4, 12, 13, 32, Tone.SHADE)
    return Shape([_panel(-half, 0, half, 32, Tone.MAIN), roof, window, door])


def fence(rng: Random) -> Shape:
    posts = [Part([12 * i, 12 * i + 24j], 2.5) for i in range(rng.randint(3, 5))]
    end = posts[-1].points[0] + 6
    return Shape([*(Part([-6 + y, end + y], 2, Tone.SHADE) for y in (6j, 17j)), *posts])


def bush(rng: Random) -> Shape:
    return Shape([Part([point], rng.uniform(8, 12)) for point in (-7j, -11, 11, 3j)])


def ball(rng: Random) -> Shape:
    return Shape([Part([0], 10), Part([0], rng.uniform(3, 6), Tone.LIGHT)])


FIGURES = {"digger": digger, "horse": horse, "robot": robot}
CLUTTER = (tree, house, fence, bush, ball)
OCCLUDERS = (fence, bush, ball)
