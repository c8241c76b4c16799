"""Batches in a seeded order, made ahead of time, from a position that can be saved."""

import collections
import itertools
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

import vbtensor as vb

from .batches import Columns, as_step_arguments, as_tensors, collate

_BATCHES_AHEAD_PER_WORKER = 2


class _Position(NamedTuple):
    epoch: int = 0
    batch: int = 0  # how many of this epoch's batches have been handed out
    entropy: list[int] | None = None  # seeds this epoch's order and transforms; None between epochs


class DataLoader:
    """Iterate over a data set in batches of tensors. Each loop over the loader is one epoch.

    Args:
        dataset: An array or memory map, a tuple or dict of them with one row for each sample, or any
            object with `__len__` and `__getitem__`, such as a list of samples or a PyTorch data set.
        batch_size: Samples in a batch.
        shuffle: Use a new order in each epoch.
        seed: Fixes the orders and the generator given to `transform`. Without it they follow
            `vb.manual_seed`.
        drop_last: Leave out a last batch that is short, and so the compilation for its shape.
        collate_fn: Makes a batch from a list of samples. By default they are stacked field by field.
        transform: `transform(batch, rng)` returns a new batch. It gets NumPy arrays that it may change,
            and a `numpy.random.Generator` of that batch's own.
        num_workers: Threads that make batches ahead of the loop; with 0 the loop makes them itself. By
            default 1, or 0 for arrays in memory with nothing to do to them.
        shard: `(index, count)`: use every `count`-th sample, from `index`. All shards are equally long:
            they repeat a few samples to get there, or with `drop_last` leave a few out.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        transform: Callable[[Any, np.random.Generator], Any] | None = None,
        num_workers: int | None = None,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")) or isinstance(dataset, str):
            raise TypeError(
                f"DataLoader: dataset is a {type(dataset).__name__}. Give a tuple of arrays, a list of "
                "samples, or an object with __len__ and __getitem__."
            )
        if not isinstance(shuffle, bool | np.bool_):
            raise TypeError(f"DataLoader: shuffle is {shuffle!r}; give True or False.")
        if not (np.shape(shard) == (2,) and 0 <= shard[0] < shard[1]):
            raise ValueError(f"DataLoader: shard is {shard!r}; give (index, count) with 0 <= index < count.")
        if shuffle and seed is None and shard[1] > 1:
            raise ValueError("DataLoader: shuffled shards overlap unless all use one order. Pass seed=.")
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        self.collate_fn, self.transform = collate_fn, transform
        self.batch_size = whole_number("DataLoader", "batch_size", batch_size, 1)
        self.seed = None if seed is None else whole_number("DataLoader", "seed", seed, 0)
        self.shard = whole_number("DataLoader", "shard", shard[0], 0), int(shard[1])
        are_arrays = isinstance(dataset, tuple | dict) or hasattr(dataset, "__array__")
        self._samples: Any = Columns(dataset) if are_arrays else dataset
        # len(loader.dataset) must count the samples, not the arrays of a tuple.
        self.dataset = self._samples if isinstance(dataset, tuple | dict) else dataset
        if num_workers is None:  # picking rows in memory costs less than handing them between threads
            num_workers = 0 if self._only_picks_rows() and not self._samples.on_disk else 1
        self.num_workers = whole_number("DataLoader", "num_workers", num_workers, 0)
        self._position, self._resuming = _Position(), False
        if len(self._samples) and not len(self):
            raise ValueError(
                f"DataLoader: {self._shard_length()} samples do not fill one batch of {batch_size}, and "
                "drop_last would leave nothing. Lower batch_size."
            )

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return self._divide(self._shard_length(), self.batch_size)

    def __iter__(self) -> Generator[Any, None, None]:
        """Start a new epoch, or after `load_state_dict` finish the one that was under way."""
        return self._start(as_tensors)

    def _for_compiled_step(self) -> Generator[Any, None, None]:
        """The same batches, without a transfer of their own where no worker would hide its cost."""
        direct = self._only_picks_rows() and not self.num_workers and type(self) is DataLoader
        return self._start(as_step_arguments) if direct else iter(self)

    def _only_picks_rows(self) -> bool:
        return isinstance(self._samples, Columns) and self.collate_fn is None and self.transform is None

    def _start(self, finish: Callable[[Any], Any]) -> Generator[Any, None, None]:
        epoch, batch, entropy = self._position
        if entropy is None:
            entropy = self._new_entropy(epoch)
        elif not self._resuming:  # the last loop was left early
            epoch, batch, entropy = epoch + 1, 0, self._new_entropy(epoch + 1)
        self._position, self._resuming = _Position(epoch, batch, entropy), False
        return self._epoch(epoch, batch, entropy, finish)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, however far the workers have run ahead."""
        return {**self._position._asdict(), "seed": self.seed, "layout": self._layout()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position, in the saved order."""
        if set(state) != set(self.state_dict()):
            raise ValueError(f"DataLoader.load_state_dict: the keys {list(state)[:6]} are not a loader's.")
        if state["entropy"] is not None and state["layout"] != self._layout():
            raise ValueError(
                f"DataLoader.load_state_dict: the position lies inside an epoch of {state['layout']}, but "
                f"this loader has {self._layout()}. Make the loader as it was."
            )
        self._position = _Position(state["epoch"], state["batch"], state["entropy"])
        self.seed, self._resuming = state["seed"], True

    def _layout(self) -> dict[str, int]:
        return {
            "samples": len(self._samples),
            "batch_size": self.batch_size,
            "shuffle": self.shuffle,
            "shards": self.shard[1],
        }

    def _divide(self, total: int, size: int) -> int:
        return total // size if self.drop_last else -(-total // size)

    def _shard_length(self) -> int:
        return self._divide(len(self._samples), self.shard[1])

    def _new_entropy(self, epoch: int) -> list[int]:
        if self.seed is not None:
            return [self.seed, epoch]
        if self.shuffle or self.transform:
            return [int(word) for word in vb.randint(0, 2**31 - 1, (2,)).numpy()]
        return []

    def _order(self, entropy: list[int]) -> NDArray[np.intp]:
        size, (index, count) = len(self._samples), self.shard
        order = np.random.default_rng(entropy).permutation(size) if self.shuffle else np.arange(size)
        return np.resize(order, self._shard_length() * count)[index::count]

    def _epoch(
        self, epoch: int, first: int, entropy: list[int], finish: Callable[[Any], Any]
    ) -> Generator[Any, None, None]:
        order = self._order(entropy)
        device = jax.config.values["jax_default_device"]  # a setting of this thread alone

        def make(number: int) -> Any:
            rows = order[number * self.batch_size : (number + 1) * self.batch_size]
            return finish(self._transformed(self._read(rows), entropy, number))

        def make_in_worker(number: int) -> Any:
            with jax.default_device(device):
                return make(number)

        numbers = range(first, len(self))
        if self.num_workers:
            batches = _made_ahead(make_in_worker, numbers, self.num_workers)
        else:
            batches = (make(number) for number in numbers)
        try:
            for done, batch in enumerate(batches, first + 1):
                self._position = _Position(epoch, done, entropy)
                yield batch
        finally:
            batches.close()
        self._position = _Position(epoch + 1)

    def _read(self, rows: NDArray[np.intp]) -> Any:
        if isinstance(self._samples, Columns) and self.collate_fn is None:
            return self._samples[rows]
        samples = []
        for row in rows.tolist():
            try:
                samples.append(self._samples[row])
            except Exception as error:
                error.add_note(f"DataLoader was reading dataset[{row}].")
                raise
        return (self.collate_fn or collate)(samples)

    def _transformed(self, batch: Any, entropy: list[int], number: int) -> Any:
        if self.transform is None:
            return batch
        seed = np.random.SeedSequence(entropy, spawn_key=(self.shard[0], number))
        batch = self.transform(batch, np.random.default_rng(seed))
        if batch is None:
            raise TypeError("DataLoader: transform returned None; it must return the batch.")
        return batch


def _made_ahead(make: Callable[[int], Any], numbers: range, workers: int) -> Generator[Any, None, None]:
    """`map(make, numbers)`, with the next few results under way in threads that end when this does."""
    pool = ThreadPoolExecutor(workers, "vbtensor-loader")
    try:
        futures = (pool.submit(make, number) for number in numbers)
        ahead = collections.deque(itertools.islice(futures, workers * _BATCHES_AHEAD_PER_WORKER))
        while ahead:
            batch = ahead.popleft().result()
            ahead.extend(itertools.islice(futures, 1))
            yield batch
    finally:
        pool.shutdown(cancel_futures=True)


def whole_number(caller: str, name: str, value: object, least: int) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{caller}: {name} is {value!r}; give a whole number of at least {least}.")
    return int(value)
