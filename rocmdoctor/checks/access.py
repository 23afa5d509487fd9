"""Whether this user, in this container, may open the AMD GPUs."""

from collections.abc import Iterator

from rocmdoctor.checks.case import Case
from rocmdoctor.facts.machine import DeviceFile, Host
from rocmdoctor.finding import Finding, Severity, command, steps
from rocmdoctor.text import listing, shell_word

_DEVICE_FLAGS = "--device /dev/kfd --device /dev/dri"


def device_access(case: Case) -> Iterator[Finding]:
    host, gpus = case.machine.host, case.machine.gpus_of("amd")
    if not case.concerns("amd") or host.system != "linux" or not (gpus or host.withheld_gpus):
        return
    renders = {index: gpu.render for index, gpu in gpus.items() if gpu.render}
    shut = [file for file in (host.kfd, *renders.values()) if file and file.access != "ok"]
    absent = {i: file for i, file in renders.items() if file.access in ("missing", "blocked")}
    if host.kfd and host.kfd.access in ("missing", "blocked"):
        yield _not_passed(host, "error", [file for file in shut if file.access != "denied"])
    elif len(absent) == len(gpus):
        yield _not_passed(host, "error", list(absent.values()))
    elif denied := [file for file in shut if file.access == "denied"]:
        yield _denied(host, denied)
    elif absent:
        # Giving a container some GPUs only is usual; being left with just the iGPU is not.
        only_igpus = all(gpu.integrated for index, gpu in gpus.items() if index not in absent)
        lost_discrete = any(not gpus[index].integrated for index in absent)
        severity: Severity = "warning" if only_igpus and lost_discrete else "info"
        yield _not_passed(
            host, severity, list(absent.values()), f"{case.label(absent)} is left out"
        )


def _not_passed(
    host: Host, severity: Severity, files: list[DeviceFile], effect: str = "No AMD GPU can be used"
) -> Finding:
    paths = listing(file.path for file in files) if 0 < len(files) <= 3 else "the GPUs' devices"
    flags = _DEVICE_FLAGS if severity == "error" else " ".join(f"--device {f.path}" for f in files)
    fixes = {
        "kubernetes": (
            "Give the pod a GPU through AMD's device plugin: resources.limits amd.com/gpu."
        ),
        "apptainer": "Start the container with --rocm.",
    }
    fix = fixes.get(host.container or "", f"Start the container with: {flags}")
    if host.container:
        message = f"{effect}: this container was not given {paths}."
    else:
        message = f"{effect}: the driver is running, but this process was not given {paths}."
        fix = (
            f"In a container, start it with: {flags}. In a cluster job, ask for a GPU "
            "(srun --gpus=1). In a systemd unit, remove PrivateDevices=."
        )
    return Finding("device-not-passed", severity, message, fix=fix)


def _denied(host: Host, files: list[DeviceFile]) -> Finding:
    evidence = tuple(f"{file.path} belongs to group {_group(file)}" for file in files[:4])
    message = f"You may not open {listing(file.path for file in files[:4])}."
    if all(file.path != "/dev/kfd" for file in files):
        message += " One denied render node fails every GPU."
    groups = list(dict.fromkeys(map(_group, files)))
    relogin = "log out and in again (restart a service)."
    if not all(file.group_may_use for file in files) or (
        not host.container and any(f.gid == 0 for f in files)
    ):
        message += " No ordinary group has read and write access."
        paths = " ".join(shell_word(file.path) for file in files)
        fix = steps(
            "A udev rule should give these to a group such as render. Until the next boot:",
            command(f'sudo setfacl -m "u:$(id -un):rw" {paths}'),
        )
    elif host.container:
        message += f" This container's user is not a member of group {listing(groups)}."
        # By number: the name may mean another group inside the container, or none.
        flags = " ".join(dict.fromkeys(f"--group-add {file.gid}" for file in files))
        fix = "Start the container with: " + (
            "--group-add keep-groups" if host.container == "podman" else flags
        )
    elif all(file.member_after_login for file in files):
        message += f" You are in group {listing(groups)}, but this login began before you joined."
        fix = steps(
            "Log in again. Or, for this shell only:", command(f"newgrp {shell_word(groups[0])}")
        )
    else:
        message += f" You are not a member of group {listing(groups)}."
        join = command(f'sudo usermod -aG {shell_word(",".join(groups))} "$(id -un)"')
        by_number = [
            f"In a container, start it with --group-add {f.gid}." for f in files if not f.group
        ]
        fix = steps(*by_number[:1], f"Join the group, then {relogin}", join)
    return Finding("device-permission", "error", message, evidence, fix)


def _group(file: DeviceFile) -> str:
    return file.group or str(file.gid)
