"""Coverage-guided fuzzing of one parser. Needs: pip install atheris

Usage: python -m benchmarks.fuzz PARSER SECONDS
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rocmdoctor"]):
    from tests.fuzzing import PARSERS


def main() -> None:
    name, seconds = sys.argv[1:]
    with tempfile.TemporaryDirectory() as work:
        corpus = Path(work, "corpus")
        corpus.mkdir()
        for number, sample in enumerate(PARSERS[name].samples):
            (corpus / str(number)).write_bytes(sample)
        limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024"]
        arguments = [
            sys.argv[0],
            str(corpus),
            *limits,
            f"-artifact_prefix={tempfile.gettempdir()}/",
        ]
        atheris.Setup(arguments, lambda data: PARSERS[name].feed(data, Path(work)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
