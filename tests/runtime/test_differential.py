import pytest

from tests import differential


@pytest.fixture(scope="module")
def built(lab):
    return differential.built_targets(lab)


@pytest.mark.parametrize("seed", range(36))
def test_real_llama_cpp_behaves_as_predicted(lab, model, built, seed):
    faults, _, _ = differential.compare(lab, model, built, seed)
    assert faults == []
