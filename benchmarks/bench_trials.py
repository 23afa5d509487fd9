"""How often bench is right, with a real CPU build: against itself, and one thread against two.

Run on a quiet machine that has llama-bench, such as the lab:
    tests/lab/lab run '' .venv/bin/python benchmarks/bench_trials.py MODEL.gguf [TRIES [BUILD]]
"""

import json
import subprocess
import sys
import time

SAME = "no measurable difference"


def trial(*arguments):
    """The second row against the first, for prompt and for generation."""
    start = time.monotonic()
    command = [sys.executable, "-m", "rocmdoctor", "bench", "--no-ceiling", "--json", *arguments]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ratios = [report["results"][1][kind]["against_baseline"] for kind in ("prompt", "generation")]
    shown = "; ".join("{ratio:.2f} ({low:.2f} to {high:.2f}) {verdict}".format(**r) for r in ratios)
    print(f"  {time.monotonic() - start:3.0f} s  {shown}", flush=True)
    return {ratio["verdict"] for ratio in ratios}


def main(model, tries="20", build="llama-bench"):
    print("One thread against two:")
    threads = [trial(build, "--model", model, "--sweep", "threads=1,2") for _ in range(3)]
    print(f"two threads were faster in {sum('faster' in found for found in threads)} of 3 tries")
    print("A build against itself:")
    same = sum(trial(build, build, "--model", model) == {SAME} for _ in range(int(tries)))
    print(f"{SAME} in {same} of {tries} tries (target: 18 of 20)")


if __name__ == "__main__":
    main(*sys.argv[1:])
