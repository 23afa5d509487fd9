"""On random machines, --gpu and device names always mean the same cards."""

from hypothesis import given, settings
from hypothesis import strategies as st

from rocmdoctor.checks.assess import assess
from rocmdoctor.runtime.predict import predict
from tests.machines import about_to_run, llama, machine

TARGETS = [
    "gfx1100",
    "gfx1030",
    "gfx1031",
    "gfx1036",
    "gfx1150",
    "gfx1153",
    "gfx1201",
    "gfx950",
    "gfx803",
]
LISTS = st.lists(st.sampled_from("0123"), min_size=1, max_size=3).map(",".join)
VARIABLES = {
    "HSA_OVERRIDE_GFX_VERSION": st.sampled_from(["10.3.0", "11.0.0", "bad"]),
    **{f"{name}_VISIBLE_DEVICES": LISTS for name in ("ROCR", "HIP", "CUDA")},
}
MACHINES = st.builds(
    lambda gpus, env: machine(" ".join(gpus), **env),
    st.lists(st.sampled_from(TARGETS), min_size=1, max_size=4),
    st.fixed_dictionaries({}, optional=VARIABLES),
)
PROGRAMS = st.builds(llama, hip=st.sampled_from(["5.7", "6.1", "6.4", "7.2"]))


def listed_under_run(facts, verdict):
    return predict(facts.machine, facts.program, verdict.decision.plan.apply(facts.machine.env))


@settings(max_examples=200)
@given(here=MACHINES, program=PROGRAMS, data=st.data())
def test_the_runtime_lists_exactly_the_chosen_gpus(here, program, data):
    numbers = st.sampled_from(range(len(here.gpus)))
    chosen = data.draw(st.lists(numbers, min_size=1, unique=True))
    facts = about_to_run(here, program)
    verdict = assess(facts._replace(launch=facts.launch._replace(gpus=tuple(map(str, chosen)))))
    if verdict.decision.declines:
        assert verdict.findings[0].severity == "error"
        return
    devices = listed_under_run(facts, verdict).devices
    assert [(device.gpu, device.loads) for device in devices] == [(gpu, True) for gpu in chosen]
    if outer := here.env.get("ROCR_VISIBLE_DEVICES"):
        assert set(map(str, chosen)) <= set(outer)


@settings(max_examples=200)
@given(here=MACHINES, program=PROGRAMS)
def test_a_listed_name_selects_its_card_unless_that_card_cannot_work(here, program):
    facts = about_to_run(here, program, "--list-devices")
    for position, listed in enumerate(listed_under_run(facts, assess(facts)).devices):
        verdict = assess(about_to_run(here, program, "--device", f"ROCm{position}"))
        if verdict.decision.declines:
            assert "devices-renumbered" not in [finding.id for finding in verdict.findings]
            continue
        new_position = int(verdict.command.arguments[-1].removeprefix("ROCm"))
        device = listed_under_run(facts, verdict).devices[new_position]
        assert (device.gpu, device.loads) == (listed.gpu, True)
