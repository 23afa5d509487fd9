"""Runs in the lab. Prints the planner's and the launcher's choice of GPUs for each environment.

python -m tests.builders.package.against_planner LAUNCHER ENVIRONMENTS_AS_JSON
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from rocmdoctor.binaries.program import load_program
from rocmdoctor.facts.launch import Launch
from rocmdoctor.probes.machine import probe
from rocmdoctor.runtime.planner import plan


def planned(program, env):
    machine = probe(env=env)
    found = plan(machine, program)
    devices = found.prediction.devices if found else ()
    return [[d.target, int(machine.gpus[d.gpu].pci.split(":")[1], 16)] for d in devices if d.used]


def launched(launcher, env):
    done = subprocess.run([launcher], env=env, capture_output=True, text=True, timeout=60)
    rows = [line.split("\t") for line in done.stdout.splitlines() if line.startswith("device")]
    devices = [[name.partition(":")[0], int(bus)] for _, name, bus in rows]
    return {"status": done.returncode, "devices": devices, "stderr": done.stderr}


if __name__ == "__main__":
    launcher = Path(sys.argv[1])
    program = load_program(launcher.parent.parent / "libexec" / launcher.name, Launch(os.environ))
    envs = [{**os.environ, "PATH": "/nowhere", **env} for env in json.loads(sys.argv[2])]
    print(json.dumps([{"planned": planned(program, e), **launched(launcher, e)} for e in envs]))
