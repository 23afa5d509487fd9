"""The devices and variables that a container needs in order to use AMD GPUs."""

from collections.abc import Sequence

from rocmdoctor.backends.interface import ContainerNeeds, Env
from rocmdoctor.facts.machine import DeviceFile, Machine
from rocmdoctor.facts.outcomes import Device
from rocmdoctor.facts.targets import override_value
from rocmdoctor.facts.variables import HIP_FILTER, OVERRIDE, variables_with

WSL_LIBRARY_MOUNT = "/usr/lib/wsl/lib/libdxcore.so:/usr/lib/libdxcore.so"


def container_needs(machine: Machine, env: Env, used: Sequence[Device]) -> ContainerNeeds:
    is_wsl, wanted = machine.host.system == "wsl", [device.gpu for device in used]
    if renders := [render for gpu in wanted if (render := machine.gpus[gpu].render)]:
        files = (machine.host.kfd or DeviceFile("/dev/kfd", "ok"), *renders)
        passed_in = sorted(wanted)
    else:
        # The render nodes are unknown, so the container gets all GPUs, and a filter selects some.
        paths = ["/dev/dxg"] if is_wsl else ["/dev/kfd", "/dev/dri"]
        files = tuple(DeviceFile(path, "ok") for path in paths)
        passed_in = list(machine.gpus_of("amd"))
    variables = variables_with("container", env) | _overrides(machine, used, passed_in)
    if wanted != passed_in:
        variables[HIP_FILTER] = ",".join(str(passed_in.index(gpu)) for gpu in wanted)
    return ContainerNeeds(variables, files, (WSL_LIBRARY_MOUNT,) if is_wsl else ())


def _overrides(machine: Machine, devices: Sequence[Device], passed_in: list[int]) -> Env:
    overridden = [device for device in devices if device.target != device.adapter.target]
    if overridden and len({device.target for device in devices}) == 1:
        return {OVERRIDE: override_value(overridden[0].target)}
    nodes = {
        gpu: machine.gpus[gpu].cpu_nodes_before + position for position, gpu in enumerate(passed_in)
    }
    return {
        f"{OVERRIDE}_{nodes[device.gpu]}": override_value(device.target) for device in overridden
    }
