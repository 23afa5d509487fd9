import pytest

from tests.builders.package.bundling import echo_program
from tests.support import LAB_SCRIPT


@pytest.fixture
def echo(cc, tmp_path):
    return echo_program(cc, tmp_path / "source")


@pytest.fixture(scope="session")
def hip_probe(lab, tmp_path_factory):
    """hip_probe(TARGETS, OPTION...): the lab's probe, which lists devices and launches a kernel."""
    made = {}

    def build(targets, *options):
        if (targets, options) not in made:
            path = made[targets, options] = tmp_path_factory.mktemp("probe") / "probe"
            flags = [f"--offload-arch={target}" for target in targets.split()]
            source = LAB_SCRIPT.with_name("probe.hip")
            done = lab.run("", "hipcc", *flags, *options, source, "-o", path)
            assert done.returncode == 0, done.stderr
        return made[targets, options]

    return build
