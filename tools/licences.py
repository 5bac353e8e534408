"""Adds to a repaired wheel the licences of the shared libraries that auditwheel put in it.

They come from the Debian packages that the libraries came from, with the common texts that those
refer to.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def package_of(library: Path) -> str:
    """auditwheel names its copy of libzip.so.4 libzip-HASH.so.4, by the original's SHA-256."""
    name, checksum, suffix = re.split(r"-([0-9a-f]{8})(?=\.)", library.name, maxsplit=1)
    search = ["dpkg-query", "--search", f"*/{name}{suffix}"]
    for line in subprocess.run(search, capture_output=True, text=True).stdout.splitlines():
        package, path = line.split(": ", 1)
        if hashlib.sha256(Path(path).read_bytes()).hexdigest().startswith(checksum):
            return package.partition(":")[0]
    sys.exit(f"{library.name} is from no installed package, so its licence is not known")


def add_licences(root: Path) -> None:
    [licences] = root.glob("*.dist-info/licenses")
    for library in root.glob("*.libs/*"):
        (folder := licences / library.name).mkdir(exist_ok=True)
        shutil.copy(f"/usr/share/doc/{package_of(library)}/copyright", folder)
    notices = b"\n".join(path.read_bytes() for path in licences.glob("*/copyright"))
    (common := licences / "common-licenses").mkdir(exist_ok=True)
    for text in Path("/usr/share/common-licenses").iterdir():
        if re.search(re.escape(bytes(text)) + rb"(?!\.?[\w-])", notices):
            shutil.copy(text, common)


def main() -> None:
    wheel = Path(sys.argv[1])
    tool = [sys.executable, "-m", "wheel"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*tool, "unpack", wheel, "--dest", folder], check=True)
        [root] = Path(folder).iterdir()
        add_licences(root)
        subprocess.run([*tool, "pack", root, "--dest-dir", sys.argv[2]], check=True)


if __name__ == "__main__":
    main()
