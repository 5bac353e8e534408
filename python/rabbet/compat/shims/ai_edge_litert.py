import pkgutil
import sys

import rabbet.compat.litert as interpreter

# The real package's other modules stay in reach.
__path__: list[str] = pkgutil.extend_path([], __name__)
sys.modules[f"{__name__}.interpreter"] = interpreter
