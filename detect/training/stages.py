"""A Lightning module that runs cached stages: passes over images, and solves."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from lightning import LightningModule, Trainer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from torch.utils.data import DataLoader

from detect.records import unpack
from detect.training.cache import read_entry, write_entry
from detect.training.keys import fingerprint
from detect.training.threads import single_threaded

T = TypeVar("T")
RECENT_BYTES = 2**30
"""The latest entries stay in memory up to this size, since solves read images many times."""


class Stage(Generic[T]):
    """The results of one stage, by item. One that is lost or damaged is computed again."""

    def __init__(
        self,
        owner: "StagedModule",
        folder: Path,
        compute: Callable[[list[int]], Sequence[T]],
        names: Sequence[str],
        batches: list[list[int]],
    ) -> None:
        self.key = fingerprint(folder.name, list(names))
        self._owner, self._compute, self._batches = owner, compute, batches
        self.paths = [folder / f"{name}.stage" for name in names]

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[T]:
        return (self[item] for item in range(len(self)))

    def __getitem__(self, item: int) -> T:
        while (packed := self._owner.recall(self.paths[item])) is None:
            self.paths[item].unlink(missing_ok=True)
            self.fill(next(batch for batch in self._batches if item in batch))
        return unpack(packed[0], self._owner.root_device)

    def fill(self, items: list[int]) -> None:
        with torch.no_grad():
            for item, value in zip(items, self._compute(items), strict=True):
                if not self.paths[item].exists():
                    write_entry(self.paths[item], value)


class StagedModule(LightningModule):
    """Runs each stage's missing items through `Trainer.predict`, which shards them over ranks.

    Ranks exchange results through the cache, so the only collectives are at a stage's edges.
    Within a rank, items run on one thread per core. On a GPU that overlaps decoding and
    proposals with the device's work.
    """

    def attach(self, trainer: Trainer, cache_dir: Path, seed: int) -> None:
        """Choose where stages run and where their results go. Starts the other ranks."""
        self.trainer, self.cache_dir, self.seed = trainer, cache_dir, seed
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._recent: OrderedDict[Path, tuple[Any, int]] = OrderedDict()
        self._recent_bytes, self._lock = 0, threading.Lock()
        self._run_tasks(lambda items: None, [], 1)
        self.workers = torch.get_num_threads()

    @property
    def root_device(self) -> torch.device:
        return self.trainer.strategy.root_device

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def stage(
        self,
        name: str,
        compute: Callable[[int], T],
        items: int | Sequence[str],
        needs: object,
        *,
        threaded: bool = True,
    ) -> Stage[T]:
        """Make sure that `compute(item)` is in the cache for each item.

        Args:
            name: Shown in the progress bar, the timings and the cache.
            items: Their number, or a hash of each one's content if results are to be shared
                between datasets.
            needs: All else that the results depend on: settings, code, data and earlier stages.
            threaded: Whether items run side by side, or one at a time on all cores.
        """
        return self.batched_stage(
            name, lambda batch: [compute(batch[0])], items, needs, None, threaded=threaded
        )

    def batched_stage(
        self,
        name: str,
        compute: Callable[[list[int]], Sequence[T]],
        items: int | Sequence[str],
        needs: object,
        batches: Sequence[Sequence[int]] | None,
        *,
        threaded: bool = True,
    ) -> Stage[T]:
        """As `stage`, but `compute` takes the items of one of `batches` together."""
        names = [str(item) for item in range(items)] if isinstance(items, int) else items
        tasks = [list(batch) for batch in batches or ([item] for item in range(len(names)))]
        stage = Stage(self, self.cache_dir / name / fingerprint(needs), compute, names, tasks)
        tasks = [task for task in tasks if not all(stage.paths[item].exists() for item in task)]
        tasks = self.trainer.strategy.broadcast(tasks)  # Another job may be filling the cache.

        columns = TextColumn(f"{name:<15}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        note = TextColumn("" if tasks else "cached")
        quiet = not (self.trainer.is_global_zero and len(stage))
        with self.timed(name), Progress(*columns, note, disable=quiet) as progress:
            done = len(stage) - sum(map(len, tasks))
            bar = progress.add_task(name, total=len(stage), completed=done)

            def work(batch: list[int]) -> None:
                stage.fill(batch)
                progress.advance(bar, len(batch) * self.trainer.world_size)

            if tasks:
                self._run_tasks(work, tasks, self.workers if threaded else 1)
            progress.update(bar, completed=len(stage))
        return stage

    def _run_tasks(
        self, work: Callable[[list[int]], None], tasks: list[list[int]], workers: int
    ) -> None:
        # `predict` fails on a rank that gets nothing, so each gets at least an empty task.
        padded = tasks + [[]] * (self.trainer.world_size - len(tasks))
        loader: DataLoader = DataLoader(padded, batch_size=32 * workers, collate_fn=list)  # type: ignore[arg-type]
        self._work, self._pool = work, ThreadPoolExecutor(workers)
        try:
            with single_threaded(workers > 1):
                self.trainer.predict(self, loader, return_predictions=False)
        finally:
            self._pool.shutdown(cancel_futures=True)
        self.trainer.strategy.barrier()

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch

    def predict_step(self, tasks: list[list[int]]) -> None:
        for _ in self._pool.map(self._work, filter(None, tasks)):
            if self.trainer.received_sigterm:  # Lightning catches the signal and carries on.
                raise SystemExit(143)

    def recall(self, path: Path) -> tuple[Any, int] | None:
        """Read a cache entry, from memory if it was read lately."""
        if (entry := self._recent.get(path)) or (entry := read_entry(path)) is None:
            return entry
        with self._lock:
            self._recent_bytes += 0 if path in self._recent else entry[1]
            self._recent[path] = entry
            while self._recent_bytes > RECENT_BYTES:
                self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        return entry
