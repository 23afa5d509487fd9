import os
import shutil
from pathlib import Path

import pytest

from rocmdoctor.probes.machine import probe


@pytest.fixture(scope="session")
def cmake(require, cc):
    require(shutil.which("cmake"), "no cmake on PATH")


@pytest.fixture(scope="session")
def no_gpu():
    if probe().gpus:
        pytest.skip("this test needs a machine without a GPU")


@pytest.fixture(scope="session")
def _kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def warm_kernels(own_folders, _kernel_cache):
    """Shares compiled kernel libraries between tests that do not test their compilation."""
    link = Path(os.environ["XDG_CACHE_HOME"], "rocmdoctor/kernels")
    link.parent.mkdir(parents=True)
    link.symlink_to(_kernel_cache)
