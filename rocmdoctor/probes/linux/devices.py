"""Finds out whether this user can open a GPU's device file, and if not, why not."""

import errno
import os
import stat
import struct
from pathlib import Path
from typing import Literal

from rocmdoctor.facts.machine import DeviceFile

_GROUP_READ_WRITE = stat.S_IRGRP | stat.S_IWGRP
_ACL_HEADER_BYTES = 4
# The keys are the kernel's ACL tags. Entries with other tags only repeat the file's mode.
_ACL_ENTRIES = {2: "user:{id}:{rights}", 4: "group::{rights}", 8: "group:{id}:{rights}"}


def device_file(root: Path, path: str) -> DeviceFile:
    import grp

    file = root / path.lstrip("/")
    try:
        status = file.stat()
    except PermissionError:
        return DeviceFile(path, "denied", group_may_use=False)
    except OSError:
        return DeviceFile(path, "missing")
    access = _check_access(file)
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
        uid=status.st_uid,
        mode=stat.S_IMODE(status.st_mode),
        acl=_acl_of(file),
    )


def _acl_of(file: Path) -> tuple[str, ...]:
    """A desktop login gives its user the GPU through an ACL, and not through a group."""
    try:
        entries = os.getxattr(file, "system.posix_acl_access")[_ACL_HEADER_BYTES:]
    except OSError:
        return ()
    return tuple(
        _ACL_ENTRIES[tag].format(id=number, rights=rights)
        for tag, rights, number in struct.iter_unpack("<HHI", entries)
        if tag in _ACL_ENTRIES
    )


def _check_access(file: Path) -> Literal["ok", "denied", "blocked"]:
    # access(2) checks ACLs and the device cgroup. Unlike open(2), it does not wake a sleeping GPU.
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
