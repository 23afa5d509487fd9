"""Compares `check` and `run` with real llama.cpp, on machines whose install is damaged."""

import json
import random
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tests.damage.kinds import KINDS

TOOLS = Path(__file__).with_name("tools.sh")
# llama.cpp works on most of these when nothing is damaged, so that harm can be seen.
GPUS = [*["gfx1030"] * 4, "gfx1100", "gfx1100 gfx1036", "gfx1030 gfx1100", "gfx1031"]
PROMPT = "hello world " * 40  # This is long enough to need rocBLAS.
_MARK = "@@"


class Observation(NamedTuple):
    report: dict
    check_status: int
    directly: str  # gpu, cpu or fails
    under_run: str  # The same, or declined.
    cards: tuple[set, set]  # The cards that got kernels, directly and under `run`.
    run_log: str

    @property
    def predicted(self):
        """`check` refuses a program whose own file is corrupt, and says so."""
        return "fails" if self.check_status == 2 else self.report["prediction"]["outcome"]

    @property
    def faults(self):
        findings = self.report["findings"]
        works = self.directly == "gpu"
        # To decline a silent fall to the CPU is the policy. To crash instead would be worse.
        is_worse = (works and (self.under_run != "gpu" or self.cards[0] != self.cards[1])) or (
            self.directly == "cpu" and self.under_run == "fails"
        )
        found = {
            "false ok": not works and self.check_status == 0 and self.predicted != "unknown",
            "false error": works and self.check_status != 0,
            "wrong outcome": self.predicted not in (self.directly, "unknown"),
            "worse under run": is_worse,
            "a check crashed": any("bug in rocmdoctor" in each["message"] for each in findings),
        }
        return [name for name, applies in found.items() if applies]


def random_machine(seed):
    """The first seeds take each kind alone, and the later ones take pairs."""
    rng, names = random.Random(seed), list(KINDS)
    kinds = [names[seed]] if seed < len(names) else rng.sample(names, 2)
    return rng.choice(GPUS), {kind: rng.choice(KINDS[kind][1]) for kind in kinds}


def script_for(damages):
    lines = [KINDS[kind][0].replace("{name}", name) for kind, name in damages.items()]
    # Variables are kept from the tools that do the damage, so mounts and exports come last.
    lines.sort(key=lambda line: ("mount" in line, "export" in line or "first_on_path" in line))
    return "\n".join([f". {shlex.quote(str(TOOLS))}", *lines])


def observe(lab, model, gpus, damages):
    llama = shlex.join(["-m", str(model), "-p", PROMPT, "-n", "1", "-ngl", "99", "-c", "256"])
    llama = f"$program {llama} -no-cnv --no-warmup -fit off"
    doctor = f"{shlex.quote(lab.python)} -m rocmdoctor"
    commands = [
        f"{doctor} check $program --json",
        f"env {llama} 2>&1",
        f"{doctor} run -- {llama} 2>&1",
    ]
    steps = "".join(f"\n{command}\necho {_MARK}$?{_MARK}" for command in commands)
    script = f"set -e\n{script_for(damages)}\nset +e\nexport KFDSIM_TRACE=1{steps}"
    done = lab.run(gpus, "bash", "-c", script)
    parts = re.split(rf"{_MARK}([0-9]+){_MARK}", done.stdout)
    assert len(parts) == 7, f"{damages} could not be applied: {done.stderr}"
    report, check_status, direct_log, direct_status, run_log, run_status, _ = parts
    assert "Traceback (most recent call last)" not in run_log, run_log
    return Observation(
        json.loads(report),
        int(check_status),
        _outcome(direct_status, direct_log),
        "declined" if run_status == "125" else _outcome(run_status, run_log),
        (_cards(direct_log), _cards(run_log)),
        run_log,
    )


def _cards(log):
    return set(re.findall(r"gpu ([0-9]+): kernel dispatch", log))


def _outcome(status, log):
    if int(status):
        return "fails"
    return "gpu" if _cards(log) else "cpu"
