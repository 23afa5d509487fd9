"""The child process that uses the GPU. Arguments: LIBRARY DEVICE [--rocblas PATH] [--speed].

It writes one line of JSON after each stage. So after a crash or a hang, the parent process knows
which stage was running.
"""

import argparse
import json
import resource
import sys

from rocmdoctor.builders.kernels.binding import KernelError, Kernels
from rocmdoctor.builders.smoke.cases import launch_all, rocblas_product, wrong_results
from rocmdoctor.builders.smoke.timing import measure_speeds


def report(stage: str, problem: str = "", /, **facts: object) -> None:
    # Start a new line, because the runtime may have left an unfinished line on stdout.
    sys.stdout.write("\n" + json.dumps({"stage": stage, "problem": problem, **facts}) + "\n")
    sys.stdout.flush()


def run_stages(library: str, device: int, rocblas: str | None, speed: bool) -> None:
    stage = "runtime"
    try:
        kernels = Kernels(library)
        report(stage)

        stage = "device"
        count = kernels.device_count()
        report(stage, count=count, **kernels.use_device(device))

        stage = "launch"
        cases = launch_all(kernels)
        report(stage)

        stage = "results"
        report(stage, wrong := wrong_results(kernels, cases))

        if rocblas:
            stage = "rocblas"
            report(stage, wrong_results(kernels, [rocblas_product(kernels, rocblas)]))
        if speed and not wrong:
            stage = "speed"
            report(stage, **measure_speeds(kernels, device))
    except KernelError as error:
        report(stage, str(error), code=error.code)
    except OSError as error:
        report(stage, str(error), unloadable=True)


if __name__ == "__main__":
    # A crash is an expected result, so do not write a core dump.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parser = argparse.ArgumentParser()
    parser.add_argument("library")
    parser.add_argument("device", type=int)
    parser.add_argument("--rocblas")
    parser.add_argument("--speed", action="store_true")
    run_stages(**vars(parser.parse_args()))
