"""rocmdoctor and the kernel must agree on whether the user of a launch can open a device."""

import os
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmdoctor.checks.assess import assess
from rocmdoctor.facts.launch import Launch
from rocmdoctor.facts.machine import User
from rocmdoctor.launch.gather import gather
from rocmdoctor.launch.reader import Reader
from tests.machines import make_root

IDS = st.sampled_from([1001, 1002])
RIGHTS = st.sampled_from([0, 2, 4, 6])
NO_ID = 0xFFFFFFFF


@pytest.fixture(scope="module")
def root(tmp_path_factory, require):
    require(os.geteuid() == 0, "only root can act as other users")
    return make_root(tmp_path_factory.mktemp("root"), "gfx1030")


def set_acl(path, owner, group, others, users, groups, mask):
    entries = [(1, owner, NO_ID), *((2, r, n) for n, r in sorted(users.items())), (4, group, NO_ID)]
    entries += [(8, rights, number) for number, rights in sorted(groups.items())]
    entries += [(16, mask, NO_ID)] if users or groups else []
    packed = b"".join(struct.pack("<HHI", *entry) for entry in [*entries, (32, others, NO_ID)])
    os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + packed)


@settings(max_examples=150)
@given(
    owners=st.tuples(IDS, IDS),
    rights=st.tuples(RIGHTS, RIGHTS, RIGHTS),
    named=st.tuples(st.dictionaries(IDS, RIGHTS), st.dictionaries(IDS, RIGHTS), RIGHTS),
    user=st.builds(User, IDS, st.lists(IDS, unique=True).map(lambda gids: (5000, *gids))),
)
def test_the_predicted_access_matches_the_kernel(root, owners, rights, named, user):
    os.chown(root / "dev/kfd", *owners)
    set_acl(root / "dev/kfd", *rights, *named)
    (machine,) = Reader(root=root).machines(Launch(user=user))
    opening = subprocess.run(
        ["sh", "-c", ": <>kfd"],
        cwd=root / "dev",
        user=user.uid,
        group=user.gids[0],
        extra_groups=user.gids,
        capture_output=True,
    )
    assert machine.host.kfd.access == ("denied" if opening.returncode else "ok")


def test_root_can_see_that_another_user_is_denied_access(root):
    os.chown(root / "dev/kfd", 0, 1001)
    set_acl(root / "dev/kfd", 6, 6, 0, {}, {}, 0)

    def ids(user):
        return [f.id for f in assess(gather(Launch(user=user), Reader(root=root))).findings]

    assert "device-permission" not in ids(None)
    assert "device-permission" in ids(User(1002, (1002,)))
