from rocmdoctor.builders.failure import step_failure
from rocmdoctor.system.results import Completed


def test_the_evidence_starts_at_the_real_error(tmp_path):
    output = (
        "fatal: not a git repository (or any of the parent directories): .git\nCMake Error: odd\n"
    )
    failure = step_failure("Configuring", Completed("cmake", 1, output, ""), tmp_path)
    assert failure.finding.evidence == ("CMake Error: odd",)
