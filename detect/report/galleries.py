"""The detections that a report explains."""

from collections.abc import Callable, Iterator

from detect.evaluation.mistakes import Mistakes
from detect.model.explanation import Explanation
from detect.structures import Detections

_EXPLAINED_CLASSES = 6


def explain_examples(
    mistakes: Mistakes, explain: Callable[[int, Detections], Explanation]
) -> Iterator[tuple[str, Explanation]]:
    """The most confident false alarm and correct detection of each of the worst classes."""
    dataset, table = mistakes.dataset, mistakes.matches.detections
    fired = [name for name, tally in mistakes.tallies.items() if tally.found or tally.false_alarms]
    for name in fired[:_EXPLAINED_CLASSES]:
        label = dataset.classes.index(name)
        kinds = {"False alarm": mistakes.false_alarms(label), "Found": mistakes.found(label)}
        for kind, row in ((kind, int(rows[0])) for kind, rows in kinds.items() if len(rows)):
            image = int(table.images[row])
            why = explain(image, mistakes.detection(row))
            yield f"{kind}: {why.caption}, in {mistakes.file(image)} ({mistakes.cause(row)})", why
