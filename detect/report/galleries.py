"""The detections that a report explains."""

from collections.abc import Callable, Iterator

from detect.drawing.gallery import Figure, Gallery
from detect.evaluation.mistakes import Mistakes
from detect.model.detector import Detector
from detect.model.head import Explanation
from detect.structures import Detections

_EXPLAINED_CLASSES = 6


def explain_examples(
    model: Detector, mistakes: Mistakes, explain: Callable[[int, Detections], Explanation]
) -> Iterator[Gallery]:
    """The most confident false alarm and correct detection of each of the worst classes."""
    dataset, table = mistakes.dataset, mistakes.evaluation.matches.detections
    fired = [name for name, tally in mistakes.tallies.items() if tally.found or tally.false_alarms]
    for name in fired[:_EXPLAINED_CLASSES]:
        label = dataset.classes.index(name)
        kinds = {"False alarm": mistakes.false_alarms(label), "Found": mistakes.found(label)}
        for kind, row in ((kind, int(rows[0])) for kind, rows in kinds.items() if len(rows)):
            image = int(table.images[row])
            one = mistakes.evaluation.detections[image][int(table.rows[row])]
            why = explain(image, one)
            title = f"{kind}: {name} in {mistakes.file(image)} ({mistakes.cause(row)})"
            yield Gallery(title, model.head.explanation_key, [Figure(why.picture, why.caption)])
