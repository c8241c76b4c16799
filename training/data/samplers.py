"""Which samples a `DataLoader` takes, and in what order. They draw from vbtensor's generator."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

import vbtensor as vb
from vbtensor.extend import as_int

from .batches import Columns


def seeded_generator() -> np.random.Generator:
    return np.random.default_rng(vb.randint(0, 2**31 - 1, (2,)).tolist())


def _count(data: Sized) -> int:
    """A tuple or dict of arrays has as many samples as rows."""
    return len(Columns(data) if isinstance(data, tuple | dict) else data)


class SequentialSampler:
    """Each index of a data set, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.num_samples = _count(data_source)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.num_samples))


class RandomSampler:
    """`num_samples` indices of a data set, by default as many as it has.

    Without `replacement`, all come before any recurs.
    """

    def __init__(self, data_source: Sized, replacement: bool = False, num_samples: int | None = None) -> None:
        self._size, self.replacement = (
            as_int("RandomSampler", "the data set's length", _count(data_source), 1),
            replacement,
        )
        self.num_samples = (
            self._size if num_samples is None else as_int("RandomSampler", "num_samples", num_samples, 1)
        )

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        random = seeded_generator()
        if self.replacement:
            return iter(random.integers(self._size, size=self.num_samples).tolist())  # type: ignore[no-any-return]
        rounds = [random.permutation(self._size) for _ in range(0, self.num_samples, self._size)]
        return iter(np.concatenate(rounds)[: self.num_samples].tolist())  # type: ignore[no-any-return]


class SubsetRandomSampler:
    """These indices, in a new order each time."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = np.array(indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return iter(seeded_generator().permutation(self.indices).tolist())  # type: ignore[no-any-return]


class WeightedRandomSampler:
    """`num_samples` indices, drawn in proportion to `weights`, which has one for each sample."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        name, self.weights, self.replacement = (
            "WeightedRandomSampler",
            np.array(weights, np.float64),
            replacement,
        )
        self.num_samples = as_int(name, "num_samples", num_samples, 1)
        if self.weights.ndim != 1 or not (np.isfinite(self.weights) & (self.weights >= 0)).all():
            raise ValueError(f"{name}: the weights must be a vector of finite numbers, none negative.")
        if (usable := np.count_nonzero(self.weights)) < (1 if replacement else num_samples):
            raise ValueError(f"{name}: {usable} weights above 0 cannot give {num_samples} samples.")

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        shares = self.weights / self.weights.max()
        return iter(  # type: ignore[no-any-return]
            seeded_generator()
            .choice(len(shares), self.num_samples, self.replacement, shares / shares.sum())
            .tolist()
        )


class BatchSampler:
    """A sampler's indices in lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool = False) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = as_int("BatchSampler", "batch_size", batch_size, 1)

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch


def checked_rows(indices: Iterable[Any], size: int) -> Any:
    """What a sampler gave, as an array of rows."""
    rows = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError(
            "DataLoader: a sampler must give whole numbers, and a batch_sampler lists of them, but this is "
            f"{rows.dtype} {rows.shape}."
        )
    if (wrong := rows[(rows < 0) | (rows >= size)]).size:
        raise IndexError(
            f"DataLoader: the sampler gave {wrong[0]}, and the data set has the samples 0 to {size - 1}."
        )
    return rows.astype(np.intp)


def _within(sampler: Any) -> list[Any]:
    return [] if not hasattr(sampler, "__dict__") else [sampler, *_within(vars(sampler).get("sampler"))]


def counters_of(sampler: Any) -> dict[tuple[int, str], Any]:
    """The numbers that it and the samplers in it hold, such as the epoch that seeds its order."""
    return {
        (depth, name): x
        for depth, each in enumerate(_within(sampler))
        for name, x in vars(each).items()
        if isinstance(x, int | float | np.integer)
    }


def set_counters(sampler: Any, counters: Mapping[tuple[int, str], Any]) -> None:
    for depth, each in enumerate(_within(sampler)):
        vars(each).update({name: x for (place, name), x in counters.items() if place == depth})
