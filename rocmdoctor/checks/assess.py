"""Turns facts into a verdict. Every command gets its verdict from here."""

from dataclasses import replace

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.devices import program_with_options
from rocmdoctor.backends.hip.overrides import SAFE_GRADES, soundness
from rocmdoctor.checks.decision import decide, only_prints
from rocmdoctor.checks.table import Examination
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.facts.changes import describe_changes
from rocmdoctor.facts.finding import Finding, has_error
from rocmdoctor.facts.launch import Facts
from rocmdoctor.fixes.origins import with_origin_advice


def assess(facts: Facts, *, allow_risky: bool = False) -> Verdict:
    """Raises InputError if llama.cpp would not accept one of the launch's `model_options`."""
    args = LlamaArgs.of_launch(facts)
    facts = facts._replace(program=program_with_options(facts.program, args))
    original = Examination.of(facts.machine, facts.program, allow_risky)
    decision = decide(original, facts, args)
    launched, notes = _after_package_launcher(original)
    findings, reasons, model = [*launched.findings, *notes], list(decision.findings), None
    if (facts.model or facts.prompt) and not only_prints(original, facts, args):
        from rocmdoctor.checks.model_review import review_model

        review = review_model(facts, launched, args)
        findings, reasons, model = (
            review.merged_with(findings),
            review.merged_with_reasons(reasons),
            review.fit,
        )
        decision = decision._replace(declines=decision.declines or has_error(review.reasons))

    def final_findings(found: list[Finding]) -> list[Finding]:
        origin = facts.launch.origin
        return [
            *facts.problems,
            *(replace(f, cure=with_origin_advice(f.cure, origin)) for f in found),
        ]

    return Verdict(
        launched.machine,
        launched.program,
        launched.prediction,
        launched.plan,
        allow_risky,
        final_findings(findings),
        decision._replace(findings=final_findings(reasons)),
        model,
        facts.command,
    )


def _after_package_launcher(original: Examination) -> tuple[Examination, list[Finding]]:
    """Returns the examination after a package's launcher has run, and a note that says so.

    The launcher script applies the plan itself, if the plan is safe.
    """
    program, plan = original.program, original.plan
    if not (program and program.has_launcher and plan and plan.changes):
        return original, []
    grades = {soundness(d.adapter.target, d.target).verdict for d in plan.prediction.devices}
    if not grades <= SAFE_GRADES:
        return original, []
    message = (
        f"This result assumes that the package's launcher {describe_changes(plan.changes)}, as "
        "rocmdoctor run would do."
    )
    return original.after(plan), [Finding("not-checked", "info", message)]
