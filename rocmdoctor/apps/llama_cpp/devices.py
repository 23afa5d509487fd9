"""How the options of a launch change llama.cpp's choice of devices."""

from dataclasses import replace

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.options import SPLIT_MODE
from rocmdoctor.facts.program import Program


def program_with_options(program: Program | None, args: LlamaArgs) -> Program | None:
    """Returns the program as it behaves with these options.

    Without --device, `--split-mode tensor` takes every device, and so the integrated GPU too.
    """
    uses_every_device = any(
        "tensor" in each.trials(SPLIT_MODE) and "auto" in each.device_lists
        for each in args.for_each_model()
    )
    return replace(program, skips_igpus=False) if program and uses_every_device else program
