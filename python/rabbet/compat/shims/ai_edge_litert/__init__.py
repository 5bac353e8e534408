import pkgutil
from importlib import import_module

__version__ = "2.4.1"
# The real package's other modules stay in reach.
__path__ = pkgutil.extend_path(__path__, __name__)
import_module(f"{__name__}.interpreter")
