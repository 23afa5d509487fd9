"""Whether this user can open a GPU's device file, and if not, what stands in the way."""

import errno
import os
import stat
from pathlib import Path
from typing import Literal

from rocmdoctor.facts.machine import DeviceFile

_GROUP_READ_WRITE = stat.S_IRGRP | stat.S_IWGRP


def device_file(root: Path, path: str) -> DeviceFile:
    import grp

    file = root / path.lstrip("/")
    try:
        status = file.stat()
    except PermissionError:
        return DeviceFile(path, "denied", group_may_use=False)
    except OSError:
        return DeviceFile(path, "missing")
    access = _access(file)
    try:
        group = grp.getgrgid(status.st_gid)
    except KeyError:
        group = None
    return DeviceFile(
        path,
        access,
        group.gr_name if group else None,
        status.st_gid,
        group_may_use=status.st_mode & _GROUP_READ_WRITE == _GROUP_READ_WRITE,
        member_after_login=access == "denied" and _joined_since_login(status.st_gid),
    )


def _access(file: Path) -> Literal["ok", "denied", "blocked"]:
    # access(2) honours ACLs and the device cgroup, and unlike open(2) wakes no sleeping GPU.
    if os.access(file, os.R_OK | os.W_OK):
        return "ok"
    try:
        os.close(os.open(file, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        if isinstance(error, PermissionError):
            return "blocked" if error.errno == errno.EPERM else "denied"
    return "ok"


def _joined_since_login(gid: int) -> bool:
    import pwd

    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return False
    return gid in os.getgrouplist(user.pw_name, user.pw_gid) and gid not in os.getgroups()
