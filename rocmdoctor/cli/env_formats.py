"""A plan in the languages of shells, Docker and systemd."""

import json
from collections.abc import Callable

from rocmdoctor.facts.machine import Machine
from rocmdoctor.runtime.container import device_files, for_container
from rocmdoctor.runtime.outcomes import Plan
from rocmdoctor.text import shell_line, shell_word


def _sh(_: Machine, plan: Plan) -> list[str]:
    exports = [f"export {name}={shell_word(value)}" for name, value in plan.set.items()]
    return [f"unset {name}" for name in plan.unset] + exports


def _fish(_: Machine, plan: Plan) -> list[str]:
    def quoted(value: str) -> str:
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"

    exports = [f"set -gx {name} {quoted(value)}" for name, value in plan.set.items()]
    return [f"set -e {name}" for name in plan.unset] + exports


def _docker(machine: Machine, plan: Plan) -> list[str]:
    inside = for_container(machine, plan)
    flags = {
        "--device": inside.devices,
        "--group-add": map(str, inside.groups),
        "--gpus": ["all"] * inside.needs_nvidia,
        "-v": inside.volumes,
        "-e": (f"{name}={value}" for name, value in inside.env.items()),
    }
    return [
        shell_line(
            word for flag, values in flags.items() for value in values for word in (flag, value)
        )
    ]


def _compose(machine: Machine, plan: Plan) -> list[str]:
    def quoted(value: object) -> str:
        return json.dumps(str(value).replace("$", "$$"))

    inside = for_container(machine, plan)
    sections = {
        "devices": [f"- {quoted(path)}" for path in inside.devices],
        "group_add": [f"- {quoted(gid)}" for gid in inside.groups],
        "volumes": [f"- {quoted(volume)}" for volume in inside.volumes],
        "environment": [f"{name}: {quoted(value)}" for name, value in inside.env.items()],
    }
    body = ["gpus: all"] * inside.needs_nvidia
    for key, items in sections.items():
        body += [f"{key}:", *(f"  {item}" for item in items)] if items else []
    return ["services:", "  app:" if body else "  app: {}", *(f"    {line}" for line in body)]


def _systemd(machine: Machine, plan: Plan) -> list[str]:
    def quoted(text: str) -> str:
        raw = text.replace("%", "%%").encode(errors="surrogateescape")
        plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\x{b:02x}" for b in raw)
        return f'"{"".join(plain)}"'

    # A service does not inherit this shell's variables, so the ones that the plan keeps go in too.
    lines = [f"Environment={quoted(f'{k}={v}')}" for k, v in plan.apply(machine.env).items()]
    lines += [f"UnsetEnvironment={' '.join(plan.unset)}"] if plan.unset else []
    groups = dict.fromkeys(str(file.gid) for file in device_files(machine, plan) if file.gid)
    return ["[Service]", *lines, *([f"SupplementaryGroups={' '.join(groups)}"] if groups else [])]


FORMATS: dict[str, Callable[[Machine, Plan], list[str]]] = {
    "sh": _sh,
    "fish": _fish,
    "docker": _docker,
    "compose": _compose,
    "systemd": _systemd,
}
