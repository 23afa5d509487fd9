"""Compares real llama.cpp with the prediction, on random machines and environments."""

import random
import re
from dataclasses import dataclass

from tests.lab import mkroot

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
# For each real target, the targets that it may safely report. This table is written independently
# of the product's own table.
SOUND = {
    **{f"gfx103{step}": {f"gfx103{other}" for other in range(7)} for step in range(7)},
    "gfx1011": {"gfx1010"},
    "gfx1012": {"gfx1010"},
    "gfx902": {"gfx900"},
    "gfx90c": {"gfx900"},
    "gfx1101": {"gfx1100"},
    "gfx1103": {"gfx1102"},
    "gfx1152": {"gfx1150"},
    "gfx1200": {"gfx1201"},
    "gfx1201": {"gfx1200"},
}
# A user who sets one of these has accepted its risk.
RISKY = {("gfx1151", "gfx1100"), ("gfx906", "gfx900"), ("gfx950", "gfx942")}
_VALUES = ["10.3.0"] * 4 + ["11.0.0"] * 3 + ["9.0.0", "10.1.0", "11.0.2", "10.3.1", "12.0.1"]
_VALUES += ["10.3.9", "8.0.3", "0.0.0", "", "gfx1030", "10.3.0 ", "10.3"]
_LISTS = (
    ["0"] * 3 + ["1"] * 3 + ["0,1", "1,0", "2", "2,0", "0, 1", "1,1,0", "", "-1", "0,,1", "all"]
)


@dataclass(frozen=True)
class Scenario:
    gpus: str
    env: dict


def random_scenario(seed):
    rng = random.Random(seed)
    discrete = [name for name, chip in mkroot.CHIPS.items() if not chip.apu]
    integrated = [name for name, chip in mkroot.CHIPS.items() if chip.apu]
    gpus = rng.choices(discrete, k=rng.choice([0, 1, 1, 1, 2, 2, 3]))
    if not gpus or rng.random() < 0.45:
        gpus.insert(rng.randint(0, len(gpus)), rng.choice(integrated))
    uuids = [f"{rng.getrandbits(63) | 1 << 63:016x}" for _ in gpus]
    specs = [
        f"{gpu}:uuid={uuid}" + (":norender" if rng.random() < 0.07 else "")
        for gpu, uuid in zip(gpus, uuids, strict=True)
    ]
    env = {}
    if rng.random() < 0.4:
        env[OVERRIDE] = rng.choice(_VALUES)
    if rng.random() < 0.15:
        env[f"{OVERRIDE}_{rng.randint(0, len(gpus))}"] = rng.choice(_VALUES)
    for name, odds in (("ROCR", 0.15), ("HIP", 0.2), ("CUDA", 0.08)):
        if rng.random() < odds:
            by_uuid = [f"GPU-{uuid}" for uuid in uuids]
            env[f"{name}_VISIBLE_DEVICES"] = rng.choice(_LISTS + by_uuid)
    return Scenario(" ".join(specs), env)


def outcome_of(result):
    if result.returncode:
        return "fails"
    return "gpu" if "dispatch" in result.stderr else "cpu"


def listed_by_runtime(lab, scenario, env):
    """The name and claimed target of each GPU that the real runtime lists."""
    done = lab.run(scenario.gpus, "llama-bench", "--list-devices", "-v", env=env)
    return re.findall(r"Device \d+: (.*?), (gfx\w+)", done.stderr + done.stdout)


def can_run_safely(lab, scenario, built):
    """Whether the filters allow any GPU, and whether one can safely report a target in `built`."""
    real_of = {chip.name: chip.target for chip in mkroot.CHIPS.values()}
    present = {spec.split(":")[0] for spec in scenario.gpus.split()}
    real_of |= {mkroot.CHIPS[target].name: target for target in present}
    as_found = [
        (real_of[name], claimed) for name, claimed in listed_by_runtime(lab, scenario, scenario.env)
    ]
    filters = {name: value for name, value in scenario.env.items() if OVERRIDE not in name}
    without_override = [claimed for _, claimed in listed_by_runtime(lab, scenario, filters)]
    by_index = any(name.startswith(("HIP", "CUDA")) for name in filters)
    allowed = [real for real, _ in as_found] if by_index and as_found else without_override
    wanted = [real for real in allowed if not mkroot.CHIPS[real].apu] or allowed
    accepted = {pair for pair in as_found if pair in RISKY and pair[1] in built}
    return bool(allowed), any(
        ({real} | SOUND.get(real, set())) & built or any(real == pair[0] for pair in accepted)
        for real in wanted
    )


def compare(lab, model, built, seed):
    """The faults on this seed's machine, the outcome without rocmdoctor, and that with `run`."""
    scenario = random_scenario(seed)
    env = {**scenario.env, "KFDSIM_TRACE": "1"}
    llama = ["llama-completion", "-m", model, "-p", "Hello", "-n", "1", "-ngl", "99", "-c", "256"]
    llama += ["-no-cnv", "--no-warmup", "-fit", "off"]
    report = lab.doctor(scenario.gpus, "check", "llama-completion", "--json", env=env).json
    as_found = outcome_of(lab.run(scenario.gpus, *llama, env=env))
    launched = lab.doctor(scenario.gpus, "run", "--", *llama, env=env)
    under_run = "declined" if launched.returncode == 125 else outcome_of(launched)
    any_allowed, is_safe = can_run_safely(lab, scenario, built)
    inner = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
    asks_for_cpu = bool({"", "-1"} & {inner, env.get("ROCR_VISIBLE_DEVICES")})
    if not any_allowed and not asks_for_cpu and "ROCR_VISIBLE_DEVICES" in env:
        # The inner filter hides every GPU by accident, so only the outer one counts.
        outer = {k: v for k, v in scenario.env.items() if not k.startswith(("HIP_", "CUDA_"))}
        _, is_safe = can_run_safely(lab, Scenario(scenario.gpus, outer), built)
    expected = {"gpu"} if is_safe else {"declined"}
    if asks_for_cpu and as_found == "cpu":
        expected = {"cpu"}
    faults = []
    if report["prediction"]["outcome"] != as_found:
        faults.append(f"predicted {report['prediction']['outcome']}, saw {as_found}")
    if under_run not in expected:
        faults.append(f"run: expected {expected}, saw {under_run}")
    if as_found != "gpu" and not any(f["severity"] == "error" for f in report["findings"]):
        faults.append("no error was reported")
    if any(f["message"].startswith("Could not check") for f in report["findings"]):
        faults.append("a check crashed")
    return [f"seed {seed} {scenario}: {fault}" for fault in faults], as_found, under_run


def built_targets(lab):
    """The targets of the Tensile index files. Debian builds all its GPU code for the same list."""
    listing = lab.run("", "sh", "-c", "ls /usr/lib/*/rocblas/*/library").stdout
    return set(re.findall(r"TensileLibrary_lazy_(gfx\w+)\.dat", listing))
