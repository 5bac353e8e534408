import sys

import _reach_rabbet  # noqa: F401

from rabbet.compat import litert

sys.modules[__name__] = litert
