"""How fast a model's header is read and, with the lab, how near the fit is to llama.cpp's own.

It also compares the cache of every listed architecture with llama.cpp's figures.

Run from the checkout: python -m benchmarks.models
"""

import sys
import tempfile
import time
from pathlib import Path

from rocmdoctor.gguf.reader import InvalidModelError, read_model
from rocmdoctor.runtime.fit.cache import architectures
from tests.gguf import cache_figures, llama_figures
from tests.gguf.shapes import SHAPES, Shape, write_model
from tests.support import LAB_TREE, Lab


def best_milliseconds(path):
    times = []
    for _ in range(7):
        start = time.process_time()
        try:
            read_model(path)
        except InvalidModelError:
            assert "lying" in path.name
        times.append(time.process_time() - start)
    return min(times) * 1000


def time_headers(folder):
    def timed(name, vocabulary, layers):
        shape = Shape(vocabulary=vocabulary, layers=layers)
        return best_milliseconds(write_model(folder / name, shape, merges=vocabulary))

    usual = timed("usual.gguf", 150_000, 40)
    print(f"150,000 tokens and as many merges: {usual:.0f} ms of CPU (target: 150)")
    print(f"ten times the tokens: {timed('tokens.gguf', 1_500_000, 40) / usual:.1f} times as long")
    few, many = timed("few.gguf", 300, 40), timed("many.gguf", 300, 400)
    print(f"ten times the tensors: {many / few:.1f} times as long")

    lying = write_model(folder / "lying.gguf", SHAPES["llama-8b"])
    with lying.open("r+b") as file:
        key = b"tokenizer.ggml.tokens"
        file.seek(file.read(4096).index(key) + len(key) + 8)
        file.write((8_000_000).to_bytes(8, "little"))
    print(f"a false count of tokens is refused in {best_milliseconds(lying):.0f} ms")


def compare_fits(folder):
    lab = Lab(sys.executable)
    print("\nMiB on the first GPU: rocmdoctor / llama.cpp")
    for measure, cases in (
        (llama_figures.loaded, llama_figures.LOADED),
        (llama_figures.laid_out, llama_figures.LAID_OUT),
    ):
        for shape, gpus, options in cases:
            path = write_model(folder / f"{shape}.gguf", SHAPES[shape])
            ours = llama_figures.ours(path, gpus, options)
            theirs = measure(lab, path, gpus, options)
            worst = max(abs(a[2] / b[2] - 1) for a, b in zip(ours, theirs, strict=True))
            figures = "  ".join(
                f"{name} {a:.1f} / {b:.1f}"
                for name, a, b in zip(("weights", "KV", "total"), ours[0], theirs[0], strict=True)
            )
            print(f"{shape} on {gpus}, {options}\n    {figures}  worst device's total: {worst:.1%}")


def compare_caches(folder):
    lab, names = Lab(sys.executable), [*architectures(), *cache_figures.VARIANTS]
    paths = cache_figures.write_models(lab, folder, names)
    differences = {}
    for options in cache_figures.OPTIONS:
        sizes = cache_figures.their_mib(lab, list(paths.values()), options)
        for (name, path), theirs in zip(paths.items(), sizes, strict=True):
            if theirs is not None:
                differences[name, options] = abs(cache_figures.our_mib(path, options) - theirs)
    compared = {name for name, _ in differences}
    wrong = [case for case, mib in differences.items() if mib > cache_figures.TOLERANCE_MIB]
    print(
        f"\nCaches: {len(differences)} comparisons of {len(compared & architectures().keys())} "
        f"architectures, largest difference {max(differences.values()):.3f} MiB"
    )
    print("Different:", wrong or "none")
    print("llama.cpp did not run these models:", ", ".join(sorted(set(names) - compared)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        time_headers(Path(name))
        if (LAB_TREE / ".ready").exists():
            compare_fits(Path(name))
            compare_caches(Path(name))
