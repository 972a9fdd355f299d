"""The detections that a report explains."""

from collections.abc import Callable, Iterator

from detect.data import load_image
from detect.drawing.canvas import to_pil
from detect.drawing.gallery import Figure, Gallery
from detect.evaluation.mistakes import Mistakes
from detect.model.detector import Detector
from detect.scenes import Scene

_EXPLAINED_CLASSES = 6


def explain_examples(
    model: Detector, mistakes: Mistakes, scene: Callable[[int], Scene]
) -> Iterator[Gallery]:
    """The most confident false alarm and correct detection of each of the worst classes."""
    dataset, table = mistakes.dataset, mistakes.evaluation.matches.detections
    fired = [name for name, tally in mistakes.tallies.items() if tally.found or tally.false_alarms]
    for name in fired[:_EXPLAINED_CLASSES]:
        label = dataset.classes.index(name)
        kinds = {"False alarm": mistakes.false_alarms(label), "Found": mistakes.found(label)}
        for kind, row in ((kind, int(rows[0])) for kind, rows in kinds.items() if len(rows)):
            image = int(table.images[row])
            picture = to_pil(load_image(dataset[image].source, dataset[image].exif))
            one = mistakes.evaluation.detections[image][int(table.rows[row])]
            why = model.head.explain(scene(image), picture, one)
            title = f"{kind}: {name} in {mistakes.file(image)} ({mistakes.cause(row)})"
            yield Gallery(title, model.head.explanation_key, [Figure(why.picture, why.caption)])
