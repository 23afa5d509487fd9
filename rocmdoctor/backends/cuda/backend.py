"""CUDA as a backend. The other modules of this package hold its rules."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from rocmdoctor.backends.cuda.code import NO_PTX, ONLY_PTX, driver_branch, file_gap
from rocmdoctor.backends.cuda.listing import ORDER, list_cuda_devices, order_is_known
from rocmdoctor.backends.interface import Backend, ContainerNeeds, Env, Listing, PlanRequest
from rocmdoctor.facts.changes import without_variables
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.outcomes import Device, Gap
from rocmdoctor.facts.program import CodeFile, Program
from rocmdoctor.facts.variables import CUDA_FILTER, HIDE_ALL


class Cuda(Backend):
    name = "cuda"
    title = "CUDA"
    vendor = "nvidia"
    device_prefix = "CUDA"
    hide_all = MappingProxyType({CUDA_FILTER: HIDE_ALL})

    def list_devices(
        self, machine: Machine, program: Program | None, env: Mapping[str, str]
    ) -> Listing:
        return list_cuda_devices(machine, program, env)

    def candidate_plans(self, request: PlanRequest) -> Iterator[Env]:
        machine, env = request.machine, request.machine.env
        yield env
        if not request.is_only_backend:
            return  # HIP obeys CUDA's filter too, so a new filter could hide AMD GPUs.
        yield without_variables(env, ONLY_PTX, NO_PTX)
        has_numbers = CUDA_FILTER in env and not env[CUDA_FILTER].startswith("GPU-")
        if has_numbers and not order_is_known(machine, env):
            return  # It is unknown which GPUs the user's numbers mean. A new list might add some.
        if working := [device for device in request.predict(env).devices if device.loads]:
            yield env | _variables_to_select(machine, working)

    def code_gap(
        self,
        machine: Machine,
        program: Program,
        file: CodeFile,
        target: str,
        features: tuple[str, ...],
    ) -> Gap | None:
        return file_gap(file, target, driver_branch(machine), machine.env)

    def container_needs(self, machine: Machine, env: Env, used: Sequence[Device]) -> ContainerNeeds:
        uses_all = [device.gpu for device in used] == list(machine.gpus_of(self.vendor))
        variables = {} if uses_all else _variables_to_select(machine, used)
        return ContainerNeeds(variables, needs_gpus_flag=True)


def _variables_to_select(machine: Machine, devices: Sequence[Device]) -> Env:
    in_pci_order = list(machine.gpus_of("nvidia"))
    numbers = ",".join(str(in_pci_order.index(device.gpu)) for device in devices)
    return {ORDER: "PCI_BUS_ID", CUDA_FILTER: numbers}


CUDA = Cuda()
