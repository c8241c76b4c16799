"""Batches of sequences in a few shapes, since a step is compiled for each."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .batches import collate, readable
from .loader import DataLoader, whole_number
from .samplers import seeded_generator

_MOST_CHOICES = 512  # of where a group may end


class PaddedLoader(DataLoader):
    """A `DataLoader` that pads sequences at their end, to one of a few lengths.

    Args:
        samples: Dicts or tuples. Each is read once beforehand, for its length.
        batch_size: Samples in a batch.
        pad: The keys or positions of the fields to pad, each with its filling, as in
            `{"ids": 0, "mask": False, "labels": -100}`. All get the same length.
        shuffle: Batch samples of like length together, in a new order each epoch. Otherwise they keep theirs.
        lengths: The most lengths to use. They are chosen to pad least, and are in `padded_lengths`.
        options: `seed`, `transform`, `num_workers` and `shard`, as in `DataLoader`.
    """

    def __init__(
        self,
        samples: Sequence[Any],
        batch_size: int,
        pad: Mapping[Any, Any],
        shuffle: bool = False,
        *,
        lengths: int = 3,
        **options: Any,
    ) -> None:
        size = whole_number("PaddedLoader", "batch_size", batch_size, 1)
        if not isinstance(pad, Mapping) or not pad or not len(samples):
            raise ValueError('PaddedLoader: give at least one sample, and a dict such as pad={"ids": 0}.')
        if options.get("shard", (0, 1))[1] > 1 and lengths > 1:
            raise ValueError("PaddedLoader: the shards of a step must have one shape. Pass lengths=1.")
        each = np.array([_length(samples[i], pad, i) for i in range(len(samples))])
        order = np.sort(each)[::-1] if shuffle else each
        longest = np.sort(np.maximum.reduceat(order, range(0, len(order), size)))[::-1]
        starts = _cheapest_groups(longest, whole_number("PaddedLoader", "lengths", lengths, 1))
        self.padded_lengths: list[int] = np.maximum(longest[starts], 1).tolist()[::-1]
        collate_fn = _Padding(dict(pad), self.padded_lengths)
        if shuffle and lengths > 1:
            batches = _LikeLengths(each, size, [start * size for start in starts])
            super().__init__(samples, batch_sampler=batches, collate_fn=collate_fn, **options)
        else:
            super().__init__(samples, size, shuffle, collate_fn=collate_fn, **options)


def _length(sample: Any, pad: Mapping[Any, Any], index: int) -> int:
    try:
        return max(len(sample[key]) for key in pad)
    except (LookupError, TypeError) as error:
        raise ValueError(
            f"PaddedLoader: sample {index} needs a sequence in each of the fields {list(pad)} ({error!r})."
        ) from None


def _cheapest_groups(longest: NDArray[Any], count: int) -> list[int]:
    """Where each of up to `count` groups starts, among batches from the longest to the shortest."""
    starts = np.flatnonzero(np.diff(longest, prepend=-1))
    starts = starts[:: -(-len(starts) // _MOST_CHOICES)].tolist()
    # For each start, the fewest padded tokens from there on, and the starts that give those.
    best = {i: (longest[i] * (len(longest) - i), [i]) for i in starts}
    for _ in range(min(count, len(starts)) - 1):
        best = {
            i: min(
                [best[i], *((longest[i] * (j - i) + best[j][0], [i, *best[j][1]]) for j in starts if j > i)]
            )
            for i in starts
        }
    return best[0][1]


class _LikeLengths:
    """Each group but that of the shortest fills whole batches, so that only one batch is smaller."""

    def __init__(self, lengths: NDArray[Any], size: int, starts: list[int]) -> None:
        self._lengths, self._size, self._starts = lengths, size, starts

    def __len__(self) -> int:
        return -(-len(self._lengths) // self._size)

    def __iter__(self) -> Iterator[NDArray[np.intp]]:
        random = seeded_generator()
        rows = np.lexsort((random.random(len(self._lengths)), -self._lengths))
        for start, end in itertools.pairwise([*self._starts, len(rows)]):
            random.shuffle(rows[start:end])
        return (rows[i * self._size : (i + 1) * self._size] for i in random.permutation(len(self)))


class _Padding:
    def __init__(self, fillings: dict[Any, Any], lengths: list[int]) -> None:
        self._fillings, self._lengths = fillings, lengths

    def __call__(self, samples: list[Any]) -> Any:
        longest = max(len(sample[key]) for sample in samples for key in self._fillings)
        length = next((each for each in self._lengths if each >= longest), longest)
        return collate([self._padded(sample, length) for sample in samples])

    def _padded(self, sample: Any, length: int) -> Any:
        fields: Any = dict(sample) if isinstance(sample, Mapping) else list(sample)
        for key, filling in self._fillings.items():
            values = readable(collate([fields[key]]))[0] if len(fields[key]) else np.array([filling])[:0]
            if not np.array_equal(np.array(filling).astype(values.dtype), filling, equal_nan=True):
                raise ValueError(
                    f"PaddedLoader: the field {key!r} is {values.dtype}, which cannot hold {filling}."
                )
            widths = [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1)
            fields[key] = np.pad(values, widths, constant_values=filling)
        return fields if isinstance(sample, Mapping) else tuple(fields)
