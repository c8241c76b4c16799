"""Write docs/torch-coverage.md from a run of PyTorch's tables: `python -m tests.torch_dialect.coverage`."""

import multiprocessing
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "torch-coverage.md"
KINDS = {
    "all": "Equal on every sample",
    "some": "Equal on some samples, and refused on the others",
    "random": "Random or uninitialised, so only shapes and dtypes are compared",
    "none": "Refused",
}
_INTRODUCTION = """# What `vbtensor.torch` covers

This page is made by running the test tables that come with PyTorch 2.13 through both sides. A sample is
equal if its shapes and dtypes are, and its values and gradients agree to 1e-4 in float32, or else to 1e-8
in float64. A sample that is refused raises `NotImplementedError`. None differs, and `make test-peers`
checks that.

A suffix names one of the table's variants of an op. Singular vectors and eigenvectors are compared up to
their signs, and samples with dropout by their shapes and dtypes. See [PyTorch programs](torch.md) for the
rest of the interface.
"""


def verdict(table, name):
    """One of `KINDS`. It raises if any sample differs, or raises anything but NotImplementedError."""
    from . import module_table, op_table, optim_table

    tables = {"Ops": op_table, "Layers": module_table, "Optimizers": optim_table}
    equal, refused, wrong = tables[table].outcome(name)
    assert not wrong, f"{name}: {wrong[:3]}"
    is_random = table == "Ops" and op_table.OPS[name].name in op_table.RANDOM
    return "none" if not equal else "random" if is_random else "some" if refused else "all"


def names():
    from . import module_table, op_table, optim_table

    return {
        "Ops": list(op_table.OPS),
        "Layers": list(module_table.MODULES),
        "Optimizers": list(optim_table.table()),
    }


def listed():
    """{(table, name): kind}, as the page has them."""
    found = {}
    for part in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        for kind, title in KINDS.items():
            for text in re.findall(
                rf"^\*\*{title} \(\d+\):\*\*(.*?)(?:\n\n|\Z)", part, re.MULTILINE | re.DOTALL
            ):
                found |= {(part.split()[0], name): kind for name in re.findall("`(.+?)`", text)}
    return found


def main():
    tables, parts = names(), [_INTRODUCTION]
    for table, members in tables.items():
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            kinds = pool.starmap(verdict, [(table, name) for name in members], 1)
        parts.append(f"## {table}\n")
        for kind, title in KINDS.items():
            if chosen := sorted(name for name, found in zip(members, kinds, strict=True) if found == kind):
                text = f"**{title} ({len(chosen)}):** {', '.join(f'`{name}`' for name in chosen)}"
                parts.append(textwrap.fill(text, 120, break_on_hyphens=False) + "\n")
    PAGE.write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main()
