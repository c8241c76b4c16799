"""Programs written against a release keep working, so every public name and signature is pinned."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
reference = runpy.run_path(str(ROOT / "docs" / "make_api.py"))


def test_the_public_interface_is_the_pinned_one():
    """Add a line to interface.txt for a new name. Change one only in a way that every old call survives."""
    pinned = set((ROOT / "tests" / "interface.txt").read_text(encoding="utf-8").splitlines())
    assert {title for _, title, _ in reference["entries"]()} == pinned


def test_the_api_reference_is_current():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert page == reference["page"](), "run python docs/make_api.py"
