"""Size, time and memory of packaging the lab's llama-completion for a gfx1031.

Run from the checkout, as root, with the lab set up: python -m benchmarks.package
"""

import filecmp
import resource
import sys
import tempfile
import time
from pathlib import Path

from tests.support import Lab

MB = 1_000_000


def show(what, value, unit, target):
    print(f"{what}: {value:.0f} {unit}, {value / target:.2f} of the target ({target} {unit})")


def package(output):
    done = Lab(sys.executable).doctor(
        "gfx1031", "package", "llama-completion", "-o", output, "--json"
    )
    assert done.returncode == 0, done.text
    return done.json


def measure(folder):
    start = time.perf_counter()
    report = package(folder / "first.tar.zst")
    seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    show("archive", report["archive_bytes"] / MB, "MB", 200)
    show("time", seconds, "s", 120)
    show("memory", usage.ru_maxrss * 1024 / MB, "MB", 500)
    print(f"CPU time: {usage.ru_utime + usage.ru_stime:.0f} s")
    print(f"unpacked: {report['unpacked_bytes'] / MB:.0f} MB")
    print(f"the same, if holes were filled: {report['apparent_bytes'] / MB:.0f} MB")
    package(folder / "second.tar.zst")
    same = filecmp.cmp(folder / "first.tar.zst", folder / "second.tar.zst", shallow=False)
    print(f"a second run gives the same bytes: {same}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # The lab sees /tmp.
        measure(Path(name))
