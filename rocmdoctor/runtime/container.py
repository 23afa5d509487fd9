"""The plan as a container needs it. A container inherits no variables, and counts only its GPUs."""

from dataclasses import dataclass

from rocmdoctor.facts.machine import DeviceFile, Machine
from rocmdoctor.runtime import cuda, filters
from rocmdoctor.runtime.outcomes import Device, Plan
from rocmdoctor.runtime.overrides import OVERRIDE
from rocmdoctor.targets import override_value

_WSL_LIBRARY = "/usr/lib/wsl/lib/libdxcore.so:/usr/lib/libdxcore.so"
_CARRIED = ("HSA_XNACK", "HSA_ENABLE_SRAMECC", "HSA_ENABLE_DXG_DETECTION")


@dataclass(frozen=True)
class ContainerPlan:
    devices: tuple[str, ...]
    groups: tuple[int, ...]  # By number: a name may mean another group inside, or none.
    volumes: tuple[str, ...]
    env: dict[str, str]
    needs_nvidia: bool


def device_files(machine: Machine, plan: Plan) -> list[DeviceFile]:
    used = (machine.gpus[device.gpu] for device in plan.prediction.devices if device.used)
    renders = [gpu.render for gpu in used if gpu.render]
    return [machine.host.kfd or DeviceFile("/dev/kfd", "ok"), *renders] if renders else []


def for_container(machine: Machine, plan: Plan) -> ContainerPlan:
    planned = plan.apply(machine.env)
    used = [device for device in plan.prediction.devices if device.used]
    amd = [device for device in used if machine.gpus[device.gpu].vendor == "amd"]
    nvidia = [device.gpu for device in used if device not in amd]
    files, is_wsl = device_files(machine, plan), machine.host.system == "wsl"
    paths = tuple(file.path for file in files)
    env = {name: planned[name] for name in _CARRIED if name in planned}
    if amd:
        # Where the render nodes are unknown, all GPUs go in, and a filter picks among them.
        inside = sorted(device.gpu for device in amd) if files else list(machine.gpus_of("amd"))
        paths = paths or (("/dev/dxg",) if is_wsl else ("/dev/kfd", "/dev/dri"))
        env |= _overrides(machine, amd, inside)
        if [device.gpu for device in amd] != inside:
            env[filters.HIP] = ",".join(str(inside.index(device.gpu)) for device in amd)
    if nvidia and nvidia != (everyone := list(machine.gpus_of("nvidia"))):
        numbers = ",".join(str(everyone.index(gpu)) for gpu in nvidia)
        env |= {cuda.ORDER: "PCI_BUS_ID", filters.CUDA: numbers}
    groups = tuple(dict.fromkeys(file.gid for file in files if file.gid))
    return ContainerPlan(paths, groups, (_WSL_LIBRARY,) * (is_wsl and bool(amd)), env, bool(nvidia))


def _overrides(machine: Machine, devices: list[Device], inside: list[int]) -> dict[str, str]:
    claiming = [device for device in devices if device.target != machine.gpus[device.gpu].target]
    if claiming and len({device.target for device in devices}) == 1:
        return {OVERRIDE: override_value(claiming[0].target)}
    nodes = {gpu: machine.gpus[gpu].cpu_nodes_before + at for at, gpu in enumerate(inside)}
    return {f"{OVERRIDE}_{nodes[device.gpu]}": override_value(device.target) for device in claiming}
