import pkgutil
import sys

from rabbet.compat import litert as interpreter

__path__ = pkgutil.extend_path([], __name__)  # The real package's other modules stay in reach.
sys.modules[f"{__name__}.interpreter"] = interpreter
