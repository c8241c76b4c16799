"""Running a peer's PyTorch code on `vbtensor.torch`, in a process that has the real PyTorch too."""

import re
from pathlib import Path
from typing import Any


def in_dialect(path: Path) -> dict[str, Any]:
    """The names of a file, with its imports of PyTorch changed."""
    source = re.sub(
        "^from torch", "from vbtensor.torch", path.read_text(encoding="utf-8"), flags=re.MULTILINE
    )
    source = source.replace("import torch\n", "import vbtensor.torch as torch\n")
    exec(compile(source, path, "exec"), names := {"__name__": __name__})
    return names
