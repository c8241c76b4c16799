"""`torch.backends.cuda`."""

from types import SimpleNamespace

from .cudnn import is_available

matmul = SimpleNamespace(allow_tf32=False)
is_built = is_available


def enable_flash_sdp(enabled: bool) -> None:
    """The library chooses the attention kernel by the shapes."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp
