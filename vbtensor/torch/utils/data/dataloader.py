"""`DataLoader`. Its workers are threads, since a process cannot safely fork once JAX runs."""

from __future__ import annotations

import contextlib
import copy
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

import vbtensor as vb

from ..._ops.random import Generator, _on_host
from ._collate import default_collate as default_collate, default_convert
from .dataset import IterableDataset, Subset, TensorDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:  # in the source tree it lies beside the package
    from training.data.generators import Generators
    from training.data.workers import until_a_draw
else:
    from ....training.data.generators import Generators
    from ....training.data.workers import until_a_draw

T = TypeVar("T")
_ROUND = 512  # batches whose indices are taken at once, since a sampler may never end


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_local = threading.local()


def get_worker_info() -> WorkerInfo | None:
    return getattr(_local, "worker", None)


@contextlib.contextmanager
def _as_worker(worker: WorkerInfo, seed: int) -> Iterator[None]:
    outer, _local.worker = get_worker_info(), worker
    try:
        with vb.rng(seed):
            yield
    finally:
        _local.worker = outer


class DataLoader(Generic[T]):
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        is_stream, orders = (
            isinstance(dataset, IterableDataset),
            bool(shuffle) + (sampler is not None) + (batch_sampler is not None),
        )
        if orders > (not is_stream) or (batch_sampler is not None and (batch_size != 1 or drop_last)):
            raise ValueError(
                "DataLoader takes one of shuffle, sampler and batch_sampler, "
                "and none with an IterableDataset. A batch_sampler "
                "also takes the place of batch_size and drop_last."
            )
        if num_workers < 0:
            raise ValueError(f"num_workers must not be negative, got {num_workers}.")
        if sampler is None and not is_stream:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(dataset if sampler is None else sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.collate_fn: Any = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.worker_init_fn, self.generator = num_workers, worker_init_fn, generator
        self.pin_memory, self.timeout = pin_memory, timeout
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers

    def _order(self) -> Any:
        return next(x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None)

    def __len__(self) -> int:
        return len(self._order())

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.dataset, IterableDataset):
            return self._streams() if self.num_workers else self._stream(self.dataset)
        if self.num_workers and _tensors_of(self.dataset, [])[0] is None:
            return self._in_threads()
        return (self._batch(self.dataset, indices) for indices in self._order())

    def _batch(self, dataset: Any, indices: Any) -> Any:
        if self.batch_sampler is None:
            return self.collate_fn(dataset[indices])
        tensors, rows = _tensors_of(dataset, indices)
        if tensors is not None and self.collate_fn is default_collate:
            rows = np.array([int(row) for row in rows])
            return [x[rows] for x in tensors]
        whole = getattr(dataset, "__getitems__", None)
        return self.collate_fn(whole(indices) if whole else [dataset[index] for index in indices])

    def _stream(self, dataset: Any) -> Iterator[Any]:
        return map(
            self.collate_fn,
            dataset if self.batch_size is None else BatchSampler(dataset, self.batch_size, self.drop_last),
        )

    def _workers(self) -> tuple[list[WorkerInfo], Generators]:
        """Each sets up a copy of the data set. What that does to the random generators is undone."""
        seed, generators = (
            int(_on_host(self.generator).integers(2**62)),
            Generators(self.dataset, self.collate_fn),
        )
        workers = [
            WorkerInfo(i, self.num_workers, seed + i, copy.copy(self.dataset))
            for i in range(self.num_workers)
        ]
        for worker in workers if self.worker_init_fn else ():
            with _as_worker(worker, worker.seed), generators.lent(worker.seed):
                self.worker_init_fn(worker.id)  # type: ignore[misc]
        return workers, generators

    def _streams(self) -> Iterator[Any]:
        """Workers take turns. Each reads the whole stream, unless that looks at `get_worker_info`."""
        workers, seeds = self._workers()[0], itertools.count()
        turns = deque(
            (worker, itertools.chain.from_iterable(map(self._stream, [worker.dataset]))) for worker in workers
        )
        while turns:
            worker, batches = turns.popleft()
            with _as_worker(worker, workers[0].seed + next(seeds)):
                found = list(itertools.islice(batches, 1))
            turns.extend([(worker, batches)] * len(found))
            yield from found

    def _in_threads(self) -> Iterator[Any]:
        (workers, generators), order = self._workers(), enumerate(self._order())

        def make(number: int) -> Any:
            with _as_worker(worker := workers[number % len(workers)], workers[0].seed + number):
                return self._batch(worker.dataset, due[number])

        def make_seeded(number: int) -> Any:
            with generators.lent(workers[0].seed + number):
                return make(number)

        while due := dict(itertools.islice(order, _ROUND)):
            left = yield from until_a_draw(
                make, make_seeded, range(min(due), max(due) + 1), len(workers), generators
            )
            yield from map(make_seeded, left)


def _tensors_of(dataset: Any, rows: Any) -> tuple[Any, Any]:
    """The tensors behind a plain `TensorDataset`, or None, and those rows of them."""
    while type(dataset) is Subset:
        dataset, rows = dataset.dataset, [dataset.indices[row] for row in rows]
    return dataset.tensors if type(dataset) is TensorDataset else None, rows
