"""`torch.mps`."""

from .backends.mps import is_available as is_available
