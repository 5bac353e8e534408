import sys

from rabbet.compat import litert as interpreter

__version__ = "2.14.0"
sys.modules[f"{__name__}.interpreter"] = interpreter
