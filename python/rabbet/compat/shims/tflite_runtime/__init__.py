from importlib import import_module

__version__ = "2.14.0"
import_module(f"{__name__}.interpreter")
