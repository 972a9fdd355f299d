"""The Lightning module that runs stages: passes over images, and solves.

A stage is a plain function of its arguments. Its results are cached under a key that
`detect.training.keys` derives from those arguments and from the code that it runs.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from lightning import LightningModule, Trainer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from torch.utils.data import DataLoader

from detect.devices import profile
from detect.hashing import fingerprint
from detect.threads import on_device, on_threads, single_threaded, workers
from detect.training.cache import write_entry
from detect.training.keys import Known, stage_key
from detect.training.recent import RecentEntries
from detect.training.trimming import Lease

T = TypeVar("T")
READ_AHEAD = 64


class Stage(Generic[T]):
    """The results of one stage, by item. One that is lost or damaged is computed again."""

    def __init__(
        self,
        owner: "Runner",
        name: str,
        compute: Callable[[list[int]], Sequence[T]],
        items: int | Sequence[str],
        key: str,
        batches: Sequence[Sequence[int]] | None = None,
        device: torch.device | None = None,
    ) -> None:
        """
        Args:
            name: Shown in the progress bar, the timings and the cache.
            compute: Gives the results of one of `batches`, which by default hold one item each.
            items: Their number, or a hash of each one's content if datasets are to share results.
            device: Where results are read to, if not the owner's device.
        """
        names = [str(item) for item in range(items)] if isinstance(items, int) else items
        folder = owner.cache_dir / name / key
        self.name, self.key = name, fingerprint(folder.name, list(names))
        self.batches = [list(batch) for batch in batches or ([i] for i in range(len(names)))]
        self.paths = [folder / f"{name}.stage" for name in names]
        if owner.lease:
            owner.lease.use(self.paths)
        self._owner, self._compute, self._device = owner, compute, device or owner.root_device

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[T]:
        for start in range(0, len(self), READ_AHEAD):
            yield from list(on_threads(self.__getitem__, range(len(self))[start:][:READ_AHEAD]))

    def __getitem__(self, item: int) -> T:
        while (entry := self._owner.recent.read(self.paths[item], self._device)) is None:
            self.paths[item].unlink(missing_ok=True)
            self.fill(next(batch for batch in self.batches if item in batch))
        return entry[0]

    def lacks(self, items: list[int]) -> bool:
        return not all(self.paths[item].exists() for item in items)

    def fill(self, items: list[int]) -> None:
        for item, value in zip(items, self._compute(items), strict=True):
            if not self.paths[item].exists():
                write_entry(self.paths[item], value)


class Runner(LightningModule):
    """Runs each stage's missing items through `Trainer.predict`, which shards them over ranks.

    Ranks exchange results through the cache, so the only collectives are at a stage's edges.
    Within a rank, items run on threads, as `detect.threads` describes.
    """

    lease: Lease | None = None
    """Keeps this job's entries while the cache is trimmed."""

    def __init__(self, trainer: Trainer, cache_dir: Path, seed: int) -> None:
        """Starts the other ranks."""
        super().__init__()
        self.trainer, self.cache_dir, self.seed = trainer, cache_dir, seed
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._code: Known = {}
        self._run_tasks(lambda items: None, [], 1)
        self.workers = workers(self.root_device)
        self.recent = RecentEntries(self.root_device)

    @property
    def root_device(self) -> torch.device:
        return self.trainer.strategy.root_device

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def key(self, function: Callable[..., Any], *arguments: Any) -> str:
        """All ranks take the first one's, so that they cannot disagree."""
        return self.trainer.strategy.broadcast(stage_key(function, *arguments, known=self._code))

    def once(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """`function(*arguments)`, on all cores."""
        key = self.key(function, *arguments)
        return self._filled(name, lambda _: [function(*arguments)], 1, key, None, False)[0]

    def each(
        self,
        name: str,
        function: Callable[..., T],
        count: int,
        *arguments: Any,
        heavy: bool = False,
    ) -> Stage[T]:
        """`function(item, *arguments)` for each item below `count`.

        Items run side by side or, if `heavy`, one at a time on all cores.
        """
        key = self.key(function, *arguments)
        return self._filled(
            name, lambda b: [function(b[0], *arguments)], count, key, None, not heavy
        )

    def grouped(
        self, name: str, function: Callable[..., list[T]], groups: list[list[int]], *arguments: Any
    ) -> Stage[T]:
        """`function(items, *arguments)` for each group. The grouping must not change a result.

        Groups run side by side on a CPU. One group fills a GPU.
        """
        key, count = self.key(function, *arguments), sum(map(len, groups))
        threaded = not profile(self.root_device).memory
        return self._filled(name, lambda b: function(b, *arguments), count, key, groups, threaded)

    def together(
        self, name: str, function: Callable[..., list[T]], count: int, *arguments: Any
    ) -> Stage[T]:
        """`function(items, *arguments)` on all cores, once for each rank's share of the items.

        This is for the largest solves, so they get the memory that recent entries would take.
        """
        key, ranks = self.key(function, *arguments), min(count, self.trainer.world_size)
        shares = [range(rank, count, ranks) for rank in range(ranks)]
        with self.recent.emptied():
            return self._filled(name, lambda b: function(b, *arguments), count, key, shares, False)

    def _filled(
        self,
        name: str,
        compute: Callable[[list[int]], Sequence[T]],
        count: int,
        key: str,
        batches: Sequence[Sequence[int]] | None,
        threaded: bool,
    ) -> Stage[T]:
        work = partial(on_device, self.root_device, compute) if threaded else compute
        self.run(stage := Stage(self, name, work, count, key, batches), threaded=threaded)
        return stage

    def run(self, *stages: Stage[Any], threaded: bool = True) -> None:
        """Fill stages that have the same batches in one pass, so that their work overlaps.

        They share its time by how long the threads spent on each.
        """
        last, start = stages[-1], time.perf_counter()
        tasks = [batch for batch in last.batches if any(stage.lacks(batch) for stage in stages)]
        tasks = self.trainer.strategy.broadcast(tasks)  # Another job may be filling the cache.
        spent = [(stage.name, 1e-9) for stage in stages]

        name = TextColumn(f"{', '.join(stage.name for stage in stages):<19}")
        columns = name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        quiet = not (self.trainer.is_global_zero and len(last))
        with Progress(*columns, TextColumn("" if tasks else "cached"), disable=quiet) as progress:
            bar = progress.add_task("", total=len(last), completed=len(last) - sum(map(len, tasks)))

            def work(batch: list[int]) -> None:
                for stage in stages:
                    began = time.perf_counter()
                    if stage.lacks(batch):
                        stage.fill(batch)
                    spent.append((stage.name, time.perf_counter() - began))
                progress.advance(bar, len(batch) * self.trainer.world_size)

            if tasks:
                self._run_tasks(work, tasks, self.workers if threaded else 1)
            progress.update(bar, completed=len(last))
        share = (time.perf_counter() - start) / sum(seconds for _, seconds in spent)
        for stage_name, seconds in spent:
            self.seconds[stage_name] += share * seconds

    def _run_tasks(
        self, work: Callable[[list[int]], None], tasks: list[list[int]], threads: int
    ) -> None:
        # `predict` fails on a rank that gets nothing, so each gets at least an empty task.
        padded = tasks + [[]] * (self.trainer.world_size - len(tasks))
        loader: DataLoader = DataLoader(padded, batch_size=32 * threads, collate_fn=list)  # type: ignore[arg-type]
        self._work, self._pool = work, ThreadPoolExecutor(threads)
        try:
            with single_threaded(threads > 1):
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
