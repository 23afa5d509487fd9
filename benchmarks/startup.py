"""Start-up against an empty typer command with one pydantic model, interleaved in one run.

Usage: tests/lab/lab run gfx1031 PYTHON benchmarks/startup.py MODEL
"""

import glob
import os
import statistics
import subprocess
import sys
import time

ROUNDS = 25
EMPTY = """
import pydantic, typer
class Model(pydantic.BaseModel):
    name: str
def main():
    Model(name="a")
typer.run(main)
"""


def measure(command: list[str]) -> tuple[float, float]:
    """Milliseconds and peak megabytes."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 1):
        raise SystemExit(f"{command} ended with {child.returncode}")
    return (time.perf_counter() - start) * 1000, usage.ru_maxrss / 1024


def main() -> None:
    doctor = os.path.join(os.path.dirname(sys.executable), "rocmdoctor")
    (plugin,) = glob.glob("/usr/lib/*/ggml/backends*/libggml-hip.so")
    commands = {
        "empty command": [sys.executable, "-c", EMPTY],
        "inspect, a file with no GPU code": [doctor, "inspect", __file__],
        "inspect, the plugin": [doctor, "inspect", plugin],
        "check llama-completion": [doctor, "check", "llama-completion"],
        "run --dry-run, with a model": [
            doctor,
            "run",
            "--dry-run",
            "--",
            "main",
            "-m",
            sys.argv[1],
        ],
    }
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(ROUNDS)]
    for name in commands:
        milliseconds = statistics.median(each[name][0] for each in rounds)
        ratio = statistics.median(each[name][0] / each["empty command"][0] for each in rounds)
        megabytes = max(each[name][1] for each in rounds)
        print(f"{name:<34} {milliseconds:5.0f} ms  {ratio:4.2f} x  {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
