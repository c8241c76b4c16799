"""No sample of PyTorch's own tables differs, and the manual says which are refused."""

from collections import Counter

import pytest

from . import coverage

LISTED = coverage.listed()


def test_enough_is_covered():
    counts = Counter(table for (table, _), kind in LISTED.items() if kind == "all")
    assert counts["Ops"] >= 360 and counts["Layers"] >= 85 and counts["Optimizers"] >= 10


@pytest.mark.torch
def test_the_manual_lists_all_of_each_table():
    assert set(LISTED) == {(table, name) for table, names in coverage.names().items() for name in names}


@pytest.mark.torch
@pytest.mark.parametrize(("table", "name"), [key for key in LISTED if key[0] != "Optimizers"])
def test_each_sample_is_equal_or_refused(table, name):
    assert coverage.verdict(table, name) == LISTED[table, name]


@pytest.mark.torch
@pytest.mark.usefixtures("fast_code")  # Muon works in bfloat16, where one other rounding shows
def test_each_optimizer_is_equal_or_refused():
    wanted = {key: kind for key, kind in LISTED.items() if key[0] == "Optimizers"}
    assert {key: coverage.verdict(*key) for key in wanted} == wanted
