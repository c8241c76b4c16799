"""vbtensor: write it like PyTorch, run it as one XLA program."""

from pathlib import Path as _Path

# In a checkout `layers` and `training` sit beside this folder; a wheel has them inside it.
if not (_Path(__file__).parent / "layers").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))
