"""`torch.jit`. There is no TorchScript, only the marks that code carries for it."""

from typing import TYPE_CHECKING, Any, Final as Final

from ._core.missing import missing_in, refusing

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

script = trace = load = save = refusing(
    "TorchScript", "Leave the call out: plain code is compiled as it repeats."
)


def is_scripting() -> bool:
    return False


def ignore(fn: Any = None, **options: Any) -> Any:
    return fn if callable(fn) else ignore


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


is_tracing, unused, export, script_if_tracing = is_scripting, ignore, ignore, ignore
