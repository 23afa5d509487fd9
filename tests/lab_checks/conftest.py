import pytest

from tests.support import LAB_TREE


@pytest.fixture(scope="session")
def current_lab(lab, require):
    """The lab, if its tree is new enough to have Vulkan GPUs and to execute kernels."""
    libraries = ("opt/vksim/libvksim.so", "opt/gpuexec/libgpuexec.so")
    require(
        all((LAB_TREE / library).exists() for library in libraries),
        "the lab is out of date: run 'tests/lab/lab setup' as root",
    )
    return lab
