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
    """On PATH, then in `folders`; also with a version suffix, as distributions name LLVM's."""
    for folder in (*filter(None, env.get("PATH", os.defpath).split(os.pathsep)), *folders):
        paths = [os.path.join(folder, name) for name in names]
        suffixed = (found for path in paths for found in glob.glob(f"{glob.escape(path)}-[0-9]*"))
        paths += sorted(
            suffixed, key=lambda path: parse_version(os.path.basename(path)), reverse=True
        )
        if found := next(filter(shutil.which, paths), None):
            return found
    return None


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
