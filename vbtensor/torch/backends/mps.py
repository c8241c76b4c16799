"""`torch.backends.mps`. There is no backend for Apple's GPUs."""


def is_available() -> bool:
    return False


is_built = is_available
