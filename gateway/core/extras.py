"""Optional dependencies, loaded only when the configuration uses them."""

from importlib.util import find_spec

from gateway.core.errors import SetupError


def require_extra(extra: str, *modules: str) -> None:
    """Raise a `SetupError` that names the extra to install if any of `modules` is missing."""
    for module in modules:
        try:
            found = find_spec(module) is not None
        except ModuleNotFoundError:
            found = False
        if not found:
            raise SetupError(f'This needs token-gateway[{extra}]. In a clone, run: pip install ".[{extra}]"')
