"""One run of a model over the built-in text, on the CPU or on the GPU."""

import re
from dataclasses import dataclass
from pathlib import Path

from rocmdoctor import data
from rocmdoctor.facts.model import Model
from rocmdoctor.measure.build import Build

TEXT = Path(data.__file__).with_name("verify_text.txt")

# A batch this long is past the matrix-vector kernels and reaches rocBLAS. A context holds two,
# because some faults show only from the second.
BATCH = 128
CONTEXT = 2 * BATCH

_NO_GPUS = {
    "HIP_VISIBLE_DEVICES": "-1",
    "CUDA_VISIBLE_DEVICES": "-1",
    "GGML_VK_VISIBLE_DEVICES": "",
}
_GPU_BUFFER = re.compile(r"tensors: +([A-Za-z]+[0-9]+) (?:model )?buffer size")


@dataclass(frozen=True)
class Trial:
    build: Build
    tool: Path
    help_text: str
    model: Model
    on_gpu: bool
    batch: int = BATCH

    @property
    def env(self) -> dict[str, str]:
        return self.build.env if self.on_gpu else self.build.env | _NO_GPUS

    def argv(self, context: int) -> list[str]:
        layers = self.build.gpu_layers(self.model, context) if self.on_gpu else 0
        argv = [str(self.tool), "-m", self.model.path, "-ngl", str(layers), "-c", str(context)]
        argv += (
            ["-b", str(context), "-ub", str(self.batch)]
            if self.has("-ub")
            else ["-b", str(self.batch)]
        )
        if not self.on_gpu and self.has("--device"):
            argv += ["--device", "none"]
        if self.has("--log-verbosity"):  # Today's builds name the devices only at this level.
            argv += ["--log-verbosity", "4"]
        if self.has("--log-test"):  # Such an old build would overwrite llama.log in this folder.
            argv.append("--log-disable")
        return argv

    def has(self, option: str) -> bool:
        return option in self.help_text.replace(",", " ").split()


def devices_in(log: str) -> tuple[str, ...]:
    """The GPUs that llama.cpp says it put weights on."""
    return tuple(dict.fromkeys(_GPU_BUFFER.findall(log)))
