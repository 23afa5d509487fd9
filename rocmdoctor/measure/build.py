"""A build of llama.cpp under its plan: its tools, and the environment to run them in."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rocmdoctor.binaries.loader import read_dynamic
from rocmdoctor.binaries.program import load_program
from rocmdoctor.builders.store import find_builds
from rocmdoctor.checks.logs.diagnose import diagnose
from rocmdoctor.checks.verdict import Verdict, assess
from rocmdoctor.errors import DoctorError, InputError
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.facts.model import Model
from rocmdoctor.finding import Finding, has_error
from rocmdoctor.launch.resolve import best_suited, find_program
from rocmdoctor.model_review import fit_under
from rocmdoctor.probes.machine import probe
from rocmdoctor.process import Completed, run_tool
from rocmdoctor.runtime.outcomes import Outcome
from rocmdoctor.text import GIB, listing

_HELP_SECONDS = 60
_SECONDS_PER_RUN = _SECONDS_PER_GIB = 120
_QUOTED_LINES = 3
_OLD_NAMES = {"llama-perplexity": "perplexity", "llama-server": "server", "llama-cli": "main"}
_ALL_LAYERS = 999  # Older builds know neither "all" nor -1.


@dataclass(frozen=True)
class Build:
    program: Path
    verdict: Verdict
    outcome: Outcome  # Under `env`.
    env: dict[str, str]
    changes: dict[str, str | None]  # How `env` differs from the user's; None is unset.

    @property
    def known_wrong_results(self) -> list[Finding]:
        """What the smoke test found when rocmdoctor made this build."""
        return [finding for finding in self.verdict.findings if finding.id == "wrong-results"]

    def tool(self, *names: str) -> Path | None:
        return tool_beside(self.program, names)

    def help_text(self, tool: Path) -> str:
        """The only sure way to learn which options a build has."""
        return run_tool([tool, "--help"], timeout=_HELP_SECONDS, env=self.env).output

    def gpu_layers(self, model: Model, context: int) -> int:
        """All, or as many as fit."""
        fit = fit_under(self.verdict, model, LlamaArgs(("-c", str(context))))
        most = fit.max_gpu_layers
        return _ALL_LAYERS if most is None or most == fit.all_layers else most


class ToolError(DoctorError):
    """A tool of the build gave no result; `findings` say why."""

    def __init__(self, tool: Path, run: Completed, build: Build, *, on_gpu: bool) -> None:
        lines = [line for line in run.output.splitlines() if line.strip()]
        if run.timed_out:
            ending = "did not finish in time"
        else:
            ending = f"ended with status {run.status}" if run.status else "gave no result"
        super().__init__(
            f"{tool.name} {ending} on the {'GPU' if on_gpu else 'CPU'}.",
            id="gpu-hang" if run.timed_out and on_gpu else "step-failed",
            evidence=[line[:200] for line in lines[-_QUOTED_LINES:]],
        )
        verdict = build.verdict if on_gpu else None
        causes = diagnose(lines, failed=True, on_cpu=not on_gpu, verdict=verdict)
        known = [c for c in causes if c.severity == "error" and c.id != "log-not-recognised"]
        self.findings: list[Finding] = known or [self.finding]


def time_limit(model: Model) -> float:
    return _SECONDS_PER_RUN + _SECONDS_PER_GIB * model.weights_bytes / GIB


def find_in_build(name: str, tools: Sequence[str], environ: Mapping[str, str]) -> Path:
    """A program of a build, which is named by a program, a folder, or as it is stored."""
    folders = [Path(name)] if os.path.isdir(name) else find_builds(name)
    if not folders:
        return find_program(name, environ).absolute()
    found = (_tool_in((folder, folder / "bin", folder / "build/bin"), tools) for folder in folders)
    if paths := [str(path.absolute()) for path in found if path]:
        return Path(best_suited(paths, environ))
    raise InputError(
        f"{name} holds no {listing(tools, 'or')}.",
        fix="Name the folder of a build of llama.cpp, or one of its programs.",
    )


def tool_beside(program: Path, names: Sequence[str]) -> Path | None:
    """The first of these in the program's own folder, under its name or its old one."""
    return _tool_in((program.resolve().parent, program.parent), names)


def _tool_in(folders: Sequence[Path], names: Sequence[str]) -> Path | None:
    spellings = [spelling for name in names for spelling in (name, _OLD_NAMES.get(name, name))]
    paths = (folder / spelling for spelling in spellings for folder in folders)
    return next((path for path in paths if path.is_file() and os.access(path, os.X_OK)), None)


def plan_build(
    path: Path, environ: Mapping[str, str], chosen: Mapping[str, str], *, allow_risky: bool
) -> Build:
    """`chosen` are variables to use whatever the plan says; an empty one is unset."""

    def assess_under(env: dict[str, str]) -> Verdict:
        # What a wrapper script starts cannot be known, so it runs as it is.
        program = load_program(path, env) if read_dynamic(str(path)) else None
        return assess(probe(env=env), program, allow_risky=allow_risky)

    # These would change the model or the devices behind the options that are passed.
    own = {name: value for name, value in environ.items() if not name.startswith("LLAMA_ARG_")}
    verdict = assess_under(own)
    env = verdict.plan.apply(own) if verdict.plan else own
    outcome = (verdict.plan or verdict.prediction).outcome
    if chosen:
        env = {name: value for name, value in {**env, **chosen}.items() if chosen.get(name) != ""}
        verdict = replace(assess_under(env), plan=None)
        outcome = verdict.prediction.outcome
        if outcome != "cpu" and has_error(verdict.findings):
            outcome = "fails"
    changed = [name for name in {**own, **env} if own.get(name) != env.get(name)]
    return Build(path, verdict, outcome, env, {n: env.get(n) for n in [*changed, *chosen]})
