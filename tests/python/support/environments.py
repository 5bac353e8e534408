"""Virtual environments that are this one without some packages."""

import sysconfig
import venv
from pathlib import Path

PEERS = "onnxruntime", "ai_edge_litert"


def python_without_peers(folder):
    """Its packages are links to these, so neither an import nor the metadata finds a peer."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(PEERS):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"
