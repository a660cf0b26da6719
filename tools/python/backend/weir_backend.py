"""This is how pip builds the package: CMake makes it, and this file packs it as a wheel.

It needs nothing from a package index, so it also works on a host that can reach none.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

SOURCES = [
    *("CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml"),
    *("conf", "daemons", "docs", "packaging", "shared", "tools"),
]
ADVICE = (
    "Building weir takes a C compiler, CMake, this Python's headers and Weir's libraries.\n"
    '"tools/dev.d/packages build", in a checkout, installs them on Debian and RHEL.'
)


def version() -> str:
    found = re.search(r"^project\(weir VERSION (\S+)", Path("CMakeLists.txt").read_text(), re.M)
    assert found is not None
    return found[1]


def metadata() -> bytes:
    return (
        f"Metadata-Version: 2.1\nName: weir\nVersion: {version()}\n"
        "Summary: Durable data streaming over RDMA\nLicense: Apache-2.0\nRequires-Python: >=3.9\n"
        'Provides-Extra: numpy\nRequires-Dist: numpy; extra == "numpy"\n'
    ).encode()


def wheel_tag() -> str:
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    return f"{python}-{python}{sys.abiflags}-{re.sub('[-.]', '_', sysconfig.get_platform())}"


def cmake(*arguments: str) -> None:
    if shutil.which("cmake") is None or subprocess.call(["cmake", *arguments]) != 0:
        sys.exit(ADVICE)


def build_files() -> dict[str, bytes]:
    """Returns the package's files, by their paths in the wheel."""
    with tempfile.TemporaryDirectory() as folder:
        build, root = f"{folder}/build", Path(folder, "root")
        cmake("-S.", f"-B{build}", f"-DPython3_EXECUTABLE={sys.executable}", "-DWEIR_PYTHON_DIR=.")
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
        cmake("--build", build, "--target=python_package", f"--parallel={jobs}")
        for component in "python", "wheel":
            cmake("--install", build, "--component", component, "--strip", "--prefix", str(root))
        paths = sorted(path for path in root.rglob("*") if path.is_file())
        return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def record_line(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    files = build_files()
    info = f"weir-{version()}.dist-info"
    files[f"{info}/METADATA"] = metadata()
    files[f"{info}/LICENSE"] = Path("LICENSE").read_bytes()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: weir\nRoot-Is-Purelib: false\nTag: {wheel_tag()}\n"
    ).encode()
    record = "".join(record_line(*each) for each in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()

    name = f"weir-{version()}-{wheel_tag()}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    top = f"weir-{version()}"
    with tarfile.open(Path(sdist_directory, f"{top}.tar.gz"), "w:gz") as archive:
        for path in SOURCES:
            archive.add(path, f"{top}/{path}")
        entry = tarfile.TarInfo(f"{top}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return f"{top}.tar.gz"
