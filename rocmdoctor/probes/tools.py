"""Finds and asks the vendors' own tools."""

import glob
import os
import re
import shutil
from collections.abc import Mapping, Sequence

from rocmdoctor.errors import DoctorError
from rocmdoctor.versions import parse_version

TIME_LIMIT_SECONDS = 8


def find_tool(names: Sequence[str], env: Mapping[str, str], folders: Sequence[str]) -> str | None:
    """On PATH or in `folders`; else with a version suffix, as distributions name LLVM's."""
    search = [*filter(None, env.get("PATH", os.defpath).split(os.pathsep)), *folders]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(search)):
            return found
    suffixed = [
        path
        for folder in search
        for name in names
        for path in glob.glob(os.path.join(glob.escape(folder), f"{name}-[0-9]*"))
        if os.access(path, os.X_OK)
    ]
    return max(suffixed, key=lambda path: parse_version(os.path.basename(path)), default=None)


def ask(argv: Sequence[str], env: Mapping[str, str]) -> tuple[str, str | None]:
    """What the tool printed, and why it failed if it did."""
    from rocmdoctor.process import run_tool

    # With these set, a tool reports the claimed targets of some GPUs, not the real ones of all.
    steering = re.compile(r"HSA_OVERRIDE_GFX_VERSION|(ROCR|HIP|CUDA)_VISIBLE_DEVICES")
    neutral = {name: value for name, value in env.items() if not steering.match(name)}
    try:
        done = run_tool(argv, timeout=TIME_LIMIT_SECONDS, env=neutral)
    except DoctorError as error:
        return "", str(error)
    if done.timed_out:
        return "", f"it gave no answer in {TIME_LIMIT_SECONDS} s"
    stdout, stderr = (re.sub(r"\x1b\[[0-9;]*m", "", text) for text in (done.stdout, done.stderr))
    said = " ".join(f"{stdout[:400]} {stderr[:400]}".split())[:240]
    return stdout, None if done.ok else said or f"it ended with status {done.status}"
