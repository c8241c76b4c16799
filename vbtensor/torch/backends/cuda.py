"""`torch.backends.cuda`."""

from .._settings import get_float32_matmul_precision, set_float32_matmul_precision
from .cudnn import is_available


class _Matmul:
    @property
    def allow_tf32(self) -> bool:
        return get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        set_float32_matmul_precision("high" if allowed else "highest")


matmul = _Matmul()
is_built = is_available


def enable_flash_sdp(enabled: bool) -> None:
    """The library chooses the attention kernel by the shapes."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp
