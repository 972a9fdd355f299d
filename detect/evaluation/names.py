"""Finding what a result file means by an id or a file name."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence

from detect.data.text import fold

Candidates = dict[str, list[int]]
"""For each id or name, the positions that it could mean. It is clear if there is just one."""


def find_ids(wanted: Collection[str], known: Sequence[str | int]) -> Candidates:
    """Find ids as written, or else by their number: "7" and "007" are the same."""
    exact = {str(value): [position] for position, value in enumerate(known)}
    unpadded: Candidates = defaultdict(list)
    for text, positions in exact.items():
        unpadded[_unpadded(text)] += positions
    return {text: exact.get(text) or unpadded[_unpadded(text)] for text in wanted}


def find_files(wanted: Collection[str], known: Sequence[str]) -> Candidates:
    """Find paths or stems that start from a folder above or below the root of the known paths.

    >>> find_files(["a.png", "more/a.png"], ["test/a.png", "test/more/a.png"])
    {'a.png': [0], 'more/a.png': [1]}
    """
    exact = {name: [position] for position, name in enumerate(known)}
    if all(name in exact for name in wanted):
        return {name: exact[name] for name in wanted}
    paths, known_paths = {name: _parts(name) for name in wanted}, [_parts(name) for name in known]
    by_ending = defaultdict(list)
    for position, path in enumerate(known_paths):
        stem = _unpadded(path[-1].rpartition(".")[0])
        for ending in {(stem,), *(path[start:] for start in range(len(path)))}:
            by_ending[ending].append(position)

    def below(depth: int) -> Candidates:
        """With their first folders dropped, paths must be whole: `a/1.png` is not `b/1.png`."""
        return {
            name: [
                i for i in by_ending[path[depth:]] if not depth or known_paths[i] == path[depth:]
            ]
            for name, path in paths.items()
        }

    shared = len(os.path.commonprefix([path[:-1] for path in paths.values()]))
    found = max(map(below, range(shared + 1)), key=lambda found: sum(map(bool, found.values())))

    # Paths start from one folder, which settles namesakes. Stems and bare names need not.
    def start(name: str, position: int) -> tuple[str, ...]:
        return known_paths[position][: -len(paths[name])]

    nested = [name for name, own in found.items() if own and len(paths[name]) > 1]
    starts = set.intersection(*({start(name, i) for i in found[name]} for name in nested or found))
    for name, own in found.items():
        is_path = nested and own and paths[name][-1] == known_paths[own[0]][-1]
        found[name] = [i for i in own if start(name, i) in starts] or ([] if is_path else own)
    return found


def _parts(name: str) -> tuple[str, ...]:
    *folders, file = fold(name).replace("\\", "/").split("/")
    return (*(folder for folder in folders if folder not in ("", ".")), _unpadded(file))


def _unpadded(text: str) -> str:
    return text.lstrip("0") or "0" if text.isdecimal() else text
