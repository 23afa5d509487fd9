import pytest

from tests.builders.package.helpers import echo_program


@pytest.fixture
def echo(cc, tmp_path):
    return echo_program(cc, tmp_path / "source")
