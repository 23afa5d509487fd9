"""The differential test at any size. Usage, as root: python -m benchmarks.differential MODEL N"""

import sys
from collections import Counter

from tests import differential
from tests.support import Lab


def main() -> None:
    model, count, *first = sys.argv[1:]
    start = int(first[0]) if first else 0
    lab, tally, wrong = Lab(sys.executable), Counter[tuple[str, str]](), 0
    built = differential.built_targets(lab)
    for seed in range(start, start + int(count)):
        faults, as_found, under_run = differential.compare(lab, model, built, seed)
        tally[as_found, under_run] += 1
        wrong += bool(faults)
        for fault in faults:
            print(fault, flush=True)
    for (as_found, under_run), machines in sorted(tally.items()):
        print(f"as found {as_found:<6} under run {under_run:<9} {machines:>4}")
    print(f"{int(count) - wrong} of {count} right")


if __name__ == "__main__":
    main()
