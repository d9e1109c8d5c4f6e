"""Multi-instance multi-label learning on Dask."""

from lazy_loader import attach_stub

from daskmiml import hooks as _hooks

__version__ = "0.1.0"

# The names in __init__.pyi load on first use: `daskmiml --help` stays quick, and workers never import scikit-learn.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)

_hooks.read = lambda source, **options: __getattr__("read")(source, **options)
