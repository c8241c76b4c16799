"""`torch.xpu`."""

from .backends.mps import is_available as is_available
