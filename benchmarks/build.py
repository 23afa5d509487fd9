"""Times a first and a cached build of the kernel library, and measures memory bandwidth.

    python benchmarks/build.py [TARGET]

A cached build with --no-smoke should return within 2 s. On a GPU, the Q4_0 and Q8_0 products
should reach 70% of the copy's bandwidth.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from rocmdoctor.builders.bandwidth import measure_bandwidth
from rocmdoctor.probes.machine import probe


def timed_build(target: str) -> tuple[float, str]:
    argv = [sys.executable, "-m", "rocmdoctor", "build", "--target", target, "--no-smoke", "--json"]
    start = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, check=True)
    return time.perf_counter() - start, json.loads(done.stdout)["backend"]


def main(target: str = "auto") -> None:
    first, backend = timed_build(target)
    cached = statistics.median(timed_build(target)[0] for _ in range(7))
    print(f"{backend}: first build {first:.2f} s; cached {cached:.2f} s (median of 7; limit 2 s)")
    measured = measure_bandwidth(probe(), backend, os.environ)
    for device in measured.devices:
        name = (
            "CPU, which only emulates the products"
            if device.place == "host"
            else f"GPU {device.place.number}"
        )
        print(f"{name}: copy {device.copy_bytes_per_second / 1e9:.1f} GB/s")
        for format, speed in device.matvec_bytes_per_second.items():
            share = speed / device.copy_bytes_per_second
            print(f"  {format:<5} {speed / 1e9:8.2f} GB/s  {share:.1%} of the copy")
    for finding in measured.findings:
        print(f"{finding.id}: {finding.message}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        main(*sys.argv[1:])
