"""Sequences of different lengths, padded or packed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import vbtensor as vb

from ..._core.host import Array, from_host
from ..._core.state import wrap
from ..._ops import creation, joining
from ..._tensor import Tensor


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """`data` has the steps of all the sequences, time by time and longest sequence first."""

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self._replace(data=self.data.to(*args, **kwargs))

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self) -> PackedSequence:
        return self.to("cuda")


def _cells(lengths: Array, order: Array) -> tuple[Array, Array]:
    """The time and the sequence of each row of packed data."""
    times, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
    return times, order[ranks]


def _layout(sequence: PackedSequence) -> tuple[Array, Array]:
    """The lengths in the user's order, and the order of the packing."""
    sizes = np.array(sequence.batch_sizes.tolist())
    order = (
        np.arange(sizes[0]) if sequence.sorted_indices is None else np.array(sequence.sorted_indices.tolist())
    )
    return (np.arange(sizes[0])[:, None] < sizes).sum(1)[np.argsort(order)], order


def _gathered(padded: vb.Tensor, lengths: Array, order: Array) -> Tensor:
    times, sequences = _cells(lengths, order)
    return wrap(vb.take(padded.flatten(0, 1), times * padded.shape[1] + sequences, 0))


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    counts = np.array(creation.as_tensor(lengths).tolist(), np.int64)
    padded = (input.transpose(0, 1) if batch_first else input)._native()
    if counts.shape != padded.shape[1:2] or not 0 < counts.min() <= counts.max() <= len(padded):
        raise RuntimeError(
            f"Each of the {padded.shape[1]} lengths must be from 1 to {len(padded)}, got {counts.tolist()}."
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError("`lengths` must be sorted in decreasing order when `enforce_sorted` is True.")
    order = np.argsort(-counts, kind="stable")
    indices = [] if enforce_sorted else [order, np.argsort(order)]
    return PackedSequence(
        _gathered(padded, counts, order),
        *(wrap(from_host(x)) for x in (np.bincount(_cells(counts, order)[0]), *indices)),
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    (lengths, order), data = _layout(sequence), sequence.data._native()
    if total_length is not None and total_length < lengths.max():
        raise ValueError(
            f"total_length is {total_length}, but the longest sequence has {lengths.max()} steps."
        )
    rows = np.full((total_length or lengths.max(), len(lengths)), len(data))
    rows[_cells(lengths, order)] = np.arange(len(data))
    data = vb.pad(data, [(0, 1)] + [(0, 0)] * (data.ndim - 1), value=padding_value)
    return wrap(vb.take(data, rows.T if batch_first else rows, 0)), wrap(from_host(lengths))


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    parts = list(sequences)
    longest = max(map(len, parts))

    def padded(x: Tensor) -> Tensor:
        filling = parts[0].new_full((longest - len(x), *x.shape[1:]), padding_value)
        return joining.cat([x.to(filling), filling][:: {"right": 1, "left": -1}[padding_side]])

    return joining.stack(list(map(padded, parts)), int(not batch_first))


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    rows = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    return [row[:length].clone() for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: list[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(
        pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted
    )


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
