import sys

import rabbet.compat.litert as interpreter

__version__ = "2.14.0"
sys.modules[f"{__name__}.interpreter"] = interpreter
