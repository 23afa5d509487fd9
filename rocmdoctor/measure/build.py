"""A build of llama.cpp with its plan applied: its tools, and the environment to run them in."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.options import PROJECTOR_DEVICE
from rocmdoctor.checks.assess import assess
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.facts.changes import Changes, changes_between
from rocmdoctor.facts.errors import DoctorError
from rocmdoctor.facts.finding import Finding, has_error
from rocmdoctor.facts.fix import SetEnv
from rocmdoctor.facts.launch import Launch
from rocmdoctor.facts.model import Model
from rocmdoctor.facts.outcomes import Outcome
from rocmdoctor.launch.gather import gather
from rocmdoctor.launch.option_files import user_config_path
from rocmdoctor.logs.diagnose import diagnose
from rocmdoctor.measure.tools import Tool, tool_of_build
from rocmdoctor.runtime.fit.devices import fit_for
from rocmdoctor.system import processes
from rocmdoctor.system.results import Completed
from rocmdoctor.text.wording import GIB

_HELP_SECONDS = 60
_SECONDS_PER_RUN = _SECONDS_PER_GIB = 120
_QUOTED_LINES = 3
_ALL_LAYERS = 999  # Older builds do not accept "all" or -1.


@dataclass(frozen=True)
class Build:
    program: Path
    verdict: Verdict
    outcome: Outcome  # The predicted outcome with `env`.
    env: dict[str, str]
    changes: Changes  # The differences from the user's environment, and the variables of a sweep.

    @property
    def known_wrong_results(self) -> list[Finding]:
        """The wrong results that the smoke test found when rocmdoctor made this build."""
        return [finding for finding in self.verdict.findings if finding.id == "wrong-results"]

    def tool(self, *names: str) -> Tool | None:
        """The first of these tools that the build has."""
        return next(filter(None, (tool_of_build(self.program, n, self.env) for n in names)), None)

    def help_text(self, tool: Tool) -> str:
        """The output of --help, which is the only reliable way to learn a build's options."""
        argv = [*tool.argv, "--help"]
        return processes.run_tool(argv, timeout=_HELP_SECONDS, env=self.env).output

    def gpu_layers(self, model: Model, context: int) -> int:
        """The value for -ngl: all layers, or as many layers as fit in the GPU's memory."""
        fit = fit_for(self.verdict, model, LlamaArgs(("-c", str(context))))
        max_layers = fit.max_gpu_layers
        return _ALL_LAYERS if max_layers is None or max_layers == fit.all_layers else max_layers


class ToolError(DoctorError):
    """A tool of the build gave no result. `findings` has the reasons."""

    def __init__(self, tool: Tool, run: Completed, build: Build, *, on_gpu: bool) -> None:
        lines = [line for line in run.output.splitlines() if line.strip()]
        if run.timed_out:
            ending = "did not finish in time"
        else:
            ending = f"failed with exit status {run.status}" if run.status else "gave no result"
        super().__init__(
            f"{tool.name} {ending} when it ran on the {'GPU' if on_gpu else 'CPU'}.",
            id="gpu-hang" if run.timed_out and on_gpu else "step-failed",
            evidence=[line[:200] for line in lines[-_QUOTED_LINES:]],
        )
        verdict = build.verdict if on_gpu else None
        causes = diagnose(lines, failed=True, on_cpu=not on_gpu, verdict=verdict)
        known_causes = [c for c in causes if c.severity == "error" and c.id != "log-not-recognised"]
        self.findings: list[Finding] = known_causes or [self.finding]


def time_limit(model: Model) -> float:
    return _SECONDS_PER_RUN + _SECONDS_PER_GIB * model.weights_bytes / GIB


def _without_option_defaults(environ: Mapping[str, str]) -> dict[str, str]:
    """The user's variables and config file could change the model or the devices of a tool."""
    env = {
        name: value
        for name, value in environ.items()
        if not name.startswith("LLAMA_ARG_") and name != PROJECTOR_DEVICE.variable
    }
    if os.path.exists(user_config_path(env)):
        env["XDG_CONFIG_HOME"] = os.devnull
    return env


def plan_build(
    path: Path,
    environ: Mapping[str, str],
    forced_env: Mapping[str, str],
    *,
    allow_risky: bool,
    options: tuple[str, ...] = (),
) -> Build:
    """The variables in `forced_env` take priority over the plan. An empty value unsets one.

    `options` are llama.cpp's options that change which GPUs the program uses.
    """

    def assess_with(env: dict[str, str]) -> Verdict:
        facts = gather(Launch(env, program=str(path), model_options=options))
        facts = facts._replace(model=None)  # A config file may name another model.
        if facts.program and facts.program.started_by:
            # A script can start any program, so rocmdoctor makes no plan for a script.
            facts = facts._replace(program=None)
        return assess(facts, allow_risky=allow_risky)

    user_env = _without_option_defaults(environ)
    verdict = assess_with(user_env)
    env = verdict.plan.apply(user_env) if verdict.plan else user_env
    outcome = verdict.planned.outcome
    if forced_env:
        env = {
            name: value
            for name, value in {**env, **forced_env}.items()
            if forced_env.get(name) != ""
        }
        verdict = replace(assess_with(env), plan=None)
        outcome = verdict.prediction.outcome
        if outcome != "cpu" and has_error(verdict.findings):
            outcome = "fails"
    unchanged = (SetEnv(n, env.get(n)) for n in forced_env if user_env.get(n) == env.get(n))
    return Build(path, verdict, outcome, env, (*changes_between(user_env, env), *unchanged))
