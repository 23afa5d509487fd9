import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmdoctor import assess, plan, predict, probe
from rocmdoctor.backends.table import BACKENDS
from rocmdoctor.facts.program import Bundle, HipRuntime, Image
from rocmdoctor.runtime import planner
from rocmdoctor.runtime import predict as predictor
from rocmdoctor.runtime.container import container_needs
from tests.differential import RISKY, SOUND
from tests.lab import mkroot
from tests.machines import code_file, llama, machine, make_root

OVERRIDE, HIP, ROCR = "HSA_OVERRIDE_GFX_VERSION", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("gpus", "env", "sets", "unsets"),
    [
        *((f"gfx103{step}", {}, {OVERRIDE: "10.3.0"}, ()) for step in (1, 2, 3, 5)),
        ("gfx1100", {}, {}, ()),
        ("gfx1103", {}, {OVERRIDE: "11.0.2"}, ()),
        ("gfx1100 gfx1036", {}, {}, ()),
        ("gfx1036 gfx1100", {}, {ROCR: "1"}, ()),
        ("gfx1036 gfx1100", {HIP: "0,1"}, {ROCR: "1", HIP: "0"}, ()),
        ("gfx1100 gfx1036", {OVERRIDE: "11.0.0"}, {ROCR: "0"}, (OVERRIDE,)),
        ("gfx1031 gfx1100", {}, {f"{OVERRIDE}_1": "10.3.0"}, ()),
        ("gfx1201 gfx1100 gfx1032", {}, {f"{OVERRIDE}_3": "10.3.0", HIP: "1,2"}, ()),
        ("gfx1031", {OVERRIDE: "gfx1030"}, {OVERRIDE: "10.3.0"}, ()),
        ("gfx1101", {OVERRIDE: "11.0.0"}, {}, (OVERRIDE,)),
        ("gfx1030", {OVERRIDE: "10.3.0"}, {}, ()),
        ("gfx1151", {OVERRIDE: "11.0.0"}, {}, ()),
        ("gfx1201 gfx1036", {HIP: "1"}, {f"{OVERRIDE}_2": "10.3.0"}, ()),
        ("gfx1100 gfx1201 gfx1100", {ROCR: "1,2"}, {HIP: "1"}, ()),
        ("gfx1201 gfx1100", {"CUDA_VISIBLE_DEVICES": "0,1"}, {HIP: "1"}, ()),
        ("gfx90a " * 8, {}, {}, ()),
    ],
)
def test_the_plan_makes_the_smallest_change(gpus, env, sets, unsets):
    found = plan(machine(gpus, **env), llama())
    assert (found.outcome, found.set, found.unset) == ("gpu", sets, unsets)


@pytest.mark.parametrize(
    ("gpus", "env"),
    [
        ("gfx1201", {}),
        ("gfx1201 gfx1036", {}),
        ("gfx1150", {OVERRIDE: "11.0.0"}),
        ("gfx1100", {HIP: ""}),
        ("gfx1151", {}),
    ],
)
def test_there_is_no_plan_if_no_safe_change_helps(gpus, env):
    assert plan(machine(gpus, **env), llama()) is None


def test_code_for_the_real_target_is_preferred_to_an_override():
    assert plan(machine("gfx1031"), llama("gfx1030 gfx1031")).set == {}


def test_an_override_needs_code_in_every_required_library():
    assert plan(machine("gfx1031"), llama("gfx1030 gfx1031", blas="gfx1030")).set == {
        OVERRIDE: "10.3.0"
    }
    assert plan(machine("gfx1031"), llama("gfx1031", blas="gfx1030")) is None
    for library, is_covered in (("librocsolver.so.0", False), ("libhipblaslt.so.0", True)):
        program = llama(code=(*llama().code, code_file(library, "gfx942", "library")))
        assert bool(plan(machine("gfx1031"), program)) == is_covered


def test_a_risky_override_needs_the_flag_and_each_rejection_has_a_reason():
    assert plan(machine("gfx1151"), llama(), allow_risky=True).set == {OVERRIDE: "11.0.0"}
    rejected = planner.rejected_options(machine("gfx1151"), llama())
    # The reasons, by the targets that each option names.
    reasons = {tuple(re.findall(r"gfx\w+", each.option)): each.reason for each in rejected}
    assert "--allow-risky" in reasons["gfx1151", "gfx1100"]
    assert "libggml-hip.so" in reasons["gfx1151",]
    assert "unsafe" in reasons["gfx1151", "gfx1030"]


def test_without_per_node_overrides_only_gpus_of_one_generation_are_used():
    assert plan(machine("gfx1031 gfx1100"), llama(hip="6.1")).set == {HIP: "1"}
    assert plan(machine("gfx1031 gfx1100 gfx1032"), llama(hip="6.1")).set == {
        OVERRIDE: "10.3.0",
        HIP: "0,2",
    }
    assert plan(machine("gfx803 gfx1031 gfx1031"), llama(hip="6.1")).set == {
        OVERRIDE: "10.3.0",
        ROCR: "1,2",
    }


def test_xnack_is_switched_to_suit_the_code():
    program = llama(code=(code_file("libggml-hip.so", "gfx900:xnack-"),))
    assert plan(machine("gfx90c"), program).set == {"HSA_XNACK": "0", OVERRIDE: "9.0.0"}


@pytest.mark.parametrize(("skips", "outcome"), [(False, "fails"), (None, "unknown")])
def test_an_igpu_is_hidden_from_a_llama_cpp_that_may_use_it(skips, outcome):
    computer, program = machine("gfx1100 gfx1036"), llama(skips_igpus=skips)
    assert (predict(computer, program).outcome, plan(computer, program).set) == (
        outcome,
        {ROCR: "0"},
    )


def test_a_valid_override_is_kept_if_the_program_is_only_a_guess():
    guess = llama(guessed_for="/bin/sh")
    assert plan(machine("gfx1101", **{OVERRIDE: "11.0.0"}), guess).changes == ()
    assert plan(machine("gfx1031", **{OVERRIDE: "11.0.0"}), guess) is None
    assert plan(machine("gfx1031", **{OVERRIDE: "10.3"}), guess).set == {OVERRIDE: "10.3.0"}


def test_a_prediction_for_an_untested_hip_release_has_doubts():
    debian = llama(hip=None)
    debian = replace(debian, hip=HipRuntime("/usr/lib/libamdhip64.so.5", "5.7.1", is_debians=True))
    assert predict(machine("gfx1031"), debian).outcome == "gpu"
    on_hip_7 = predict(machine("gfx1031"), llama(hip="7.1"))
    assert (on_hip_7.error, bool(on_hip_7.doubts)) == ("Segmentation fault", True)
    assert not predict(machine("gfx1031"), llama()).doubts


def test_cards_that_differ_in_sram_ecc_are_both_kept(tmp_path):
    both = probe(make_root(tmp_path, "gfx906:sramecc+ gfx906:sramecc-"), {})
    verdict = assess(both, llama())
    assert (verdict.prediction.outcome, verdict.plan.set) == ("fails", {"HSA_ENABLE_SRAMECC": "1"})
    (finding,) = verdict.findings
    assert (finding.id, finding.severity) == ("binary-missing-arch", "error")
    assert "SRAM ECC" in finding.message


def test_debian_13_aborts_on_an_igpu_that_only_its_hsa_runtime_knows():
    hip = HipRuntime("/usr/lib/libamdhip64.so.5", "5.7.1", is_debians=True, hsa_version="1.13.0")
    verdict = assess(machine("gfx1100 gfx1150"), replace(llama(), hip=hip))
    assert (verdict.prediction.outcome, verdict.plan.set) == ("fails", {ROCR: "0"})
    assert verdict.prediction.error == "Aborted"
    # If HIP only skipped the integrated GPU, there would be no such error.
    assert (verdict.findings[0].id, verdict.findings[0].severity) == ("toolchain-too-old", "error")


def test_a_polaris_card_fails_every_gpu_on_rocm_7():
    both = machine("gfx803 gfx1100", **{ROCR: "1"})
    for release in ("7.0", "7.2", "7.13"):
        verdict = assess(both, llama(hip=release))
        assert (verdict.prediction.outcome, verdict.plan) == ("cpu", None)
        finding = verdict.findings[0]
        assert (finding.id, finding.severity) == ("gpu-unsupported", "error")
        # Hiding the card does not help, so the fix is a container without its render node.
        assert "render node" in finding.fix
    later = predict(both, llama(hip="7.16"))
    assert later.outcome == "gpu"
    assert any("Vega" in doubt for doubt in later.doubts)


def test_a_target_in_only_some_offload_bundles_fails():
    file = code_file("libggml-hip.so", "gfx1030 gfx1100")
    file = replace(file, bundles=(*file.bundles, Bundle("plain", (Image("gfx1030"),))))
    assert predict(machine("gfx1100"), llama(code=(file,))).outcome == "fails"
    assert (
        predict(machine("gfx1100"), llama(code=(replace(file, role="framework"),))).outcome == "gpu"
    )


def test_the_number_of_predictions_does_not_grow_with_identical_gpus(monkeypatch):
    calls, real = [], BACKENDS["hip"].list_devices
    monkeypatch.setattr(
        BACKENDS["hip"], "list_devices", lambda *given: calls.append(1) or real(*given)
    )
    planner.plan(machine("gfx1031 gfx1100"), llama())
    calls_for_two_gpus = len(calls)
    planner.plan(machine("gfx1031 gfx1100 " * 32), llama())
    assert len(calls) == 2 * calls_for_two_gpus > 0


def test_a_container_counts_only_its_own_gpus():
    computer = machine("gfx1036 gfx1201 gfx1100 gfx1031")
    found = plan(computer, llama())
    assert found.set == {f"{OVERRIDE}_4": "10.3.0", ROCR: "2,3"}
    inside = container_needs(computer, found)
    assert tuple(file.path for file in inside.device_files) == (
        "/dev/kfd",
        "/dev/dri/renderD130",
        "/dev/dri/renderD131",
    )
    assert inside.env == {f"{OVERRIDE}_2": "10.3.0"}


TARGETS = st.sampled_from(list(mkroot.CHIPS))
VALUES = st.sampled_from(
    ["10.3.0", "11.0.0", "9.0.0", "10.1.0", "11.0.2", "8.0.3", "10.3.9", "", "gfx1030"]
)
LISTS = st.lists(st.sampled_from(["0", "1", "2", "3", "-1", ""]), max_size=3).map(",".join)
FILTERS = (ROCR, HIP, "CUDA_VISIBLE_DEVICES")


@settings(max_examples=1500)
@given(
    gpus=st.lists(TARGETS, min_size=1, max_size=4),
    built=st.sets(TARGETS, min_size=1, max_size=14),
    env=st.fixed_dictionaries(
        {}, optional={OVERRIDE: VALUES, f"{OVERRIDE}_2": VALUES, **dict.fromkeys(FILTERS, LISTS)}
    ),
    hip=st.sampled_from(["5.2", "5.7", "6.0", "6.1", "6.3", "6.4", "7.2"]),
    skips=st.sampled_from([True, False, None]),
)
def test_properties_of_every_plan(gpus, built, env, hip, skips):
    computer = machine(" ".join(gpus), **env)
    program = llama(" ".join(sorted(built)), hip=hip, skips_igpus=skips)
    verdict = assess(computer, program)
    assert not any(finding.message.startswith("Could not check") for finding in verdict.findings)
    if verdict.plan is None or verdict.prediction.outcome in ("fails", "cpu"):
        assert verdict.findings[0].severity == "error"
    if verdict.plan is None:
        return
    planned = replace(computer, env=verdict.plan.apply(env))
    after = predictor.predict(planned, program)
    assert after.outcome == "gpu"
    assert "CUDA_VISIBLE_DEVICES" not in verdict.plan.set
    assert not set(FILTERS) & set(verdict.plan.unset)
    assert planner.plan(planned, program).changes == ()
    accepted = {(gpus[d.gpu], d.target) for d in verdict.prediction.devices} & RISKY
    for device in after.devices:
        real = gpus[device.gpu]
        assert device.target in {real} | SOUND.get(real, set()) or (real, device.target) in accepted
    # The plan may use only GPUs that the user's filters allow. The filters are read in three ways:
    # with the user's overrides, without them, and as if the runtime knew every GPU.
    filters = {name: env[name] for name in FILTERS if name in env}
    all_known = machine("gfx1030 " * len(gpus))
    views = (
        verdict.prediction,
        predictor.predict(computer, program, filters),
        predictor.predict(all_known, program, filters),
    )
    allowed = {device.gpu for view in views for device in view.devices}
    if ROCR in env and any(finding.id == "devices-hidden" for finding in verdict.findings):
        # An inner filter that hides GPUs by accident is repaired within the outer one.
        allowed = {d.gpu for d in predictor.predict(all_known, program, {ROCR: env[ROCR]}).devices}
        assert env.get(HIP, env.get("CUDA_VISIBLE_DEVICES")) not in ("", "-1") or hip == "5.2"
    assert {device.gpu for device in after.devices} <= (allowed if filters else set(range(4)))
