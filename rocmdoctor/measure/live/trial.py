"""Starts the user's program in a child process with a time limit."""

import os
import secrets
import tempfile
from pathlib import Path

from rocmdoctor.apps.llama_cpp.arguments import ONLY_PRINTS, LlamaArgs
from rocmdoctor.apps.llama_cpp.names import (
    COMBINED_PROGRAM,
    CURRENT_NAMES,
    may_be_llama_name,
    tool_of,
)
from rocmdoctor.apps.ollama import OLLAMA
from rocmdoctor.binaries.llama import is_llama_cpp
from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.facts.changes import Changes, with_changes
from rocmdoctor.facts.errors import DoctorError
from rocmdoctor.facts.fix import SetEnv
from rocmdoctor.facts.launch import CommandLine, Facts
from rocmdoctor.facts.outcomes import Prediction
from rocmdoctor.launch.reader import Reader, in_folder
from rocmdoctor.launch.resolve import find_program
from rocmdoctor.measure.live import commands
from rocmdoctor.measure.live.observation import (
    HIP_LOG_LEVEL,
    Observation,
    observe_llama,
    observe_other,
)
from rocmdoctor.measure.live.server import KEY_VARIABLE, ask_server
from rocmdoctor.measure.live.tiny_model import write_tiny_model
from rocmdoctor.runtime.used_devices import listed_devices, used_devices
from rocmdoctor.system import processes
from rocmdoctor.system.results import Completed
from rocmdoctor.text.wording import file_name, listing

_USE_A_TOOL = f"It can try {listing(commands.TOOLS)}."


def try_launch(
    facts: Facts, verdict: Verdict, changes: Changes, expected: Prediction, seconds: float
) -> Observation:
    """Tries the launch with `changes` in its environment. `expected` is the prediction for that."""
    command = facts.command or _command_for_name(facts)
    if not command:
        return _not_tried(f"rocmdoctor needs an executable program to start. {_USE_A_TOOL}")
    name = file_name(command.path)
    if name == COMBINED_PROGRAM and not facts.command:
        command = command.with_arguments(["serve"])
    tool = tool_of(name, command.arguments)
    is_llama = is_llama_cpp(command.path) if name in CURRENT_NAMES else may_be_llama_name(name)
    if (is_llama and tool not in commands.TOOLS) or verdict.app is OLLAMA:
        return _not_tried(f"rocmdoctor does not know how to try {tool}. {_USE_A_TOOL}")
    if not (is_llama or facts.command):
        return _not_tried(
            f"rocmdoctor does not know which arguments {name} needs. If the program uses the GPU "
            "and then ends, write its whole command line after --."
        )
    args = LlamaArgs.of_launch(facts)
    if is_llama and args.has(*ONLY_PRINTS):
        return _not_tried("With these options, it only prints something and runs no GPU code.")
    if facts.launch.gpus and expected.outcome == "unknown" and verdict.decision.declines:
        return _not_tried("It would not use the GPUs that you chose with --gpu.")
    folder = "."
    if is_llama and command.script and command.script.command:
        # A script would not pass the trial's arguments on, so its last command is started directly.
        facts, folder = (
            facts._replace(launch=facts.launch._replace(env=command.env)),
            command.folder,
        )
        command = CommandLine((command.path, *command.arguments), command.path, command.env)
    with processes.without_core_dumps(), in_folder(folder):
        try:
            if is_llama:
                args = args._replace(tool=tool, env=with_changes(args.env, changes))
                return _try_llama(facts, command, args, changes, expected, seconds)
            run = _run(facts, command, (*changes, SetEnv(*HIP_LOG_LEVEL)), seconds)
        except DoctorError as error:  # The system refused to execute the file.
            return Observation("fails", (), Completed(command.name, 126, "", str(error)))
    return observe_other(run, facts.machine, listed_devices(expected))


def _not_tried(reason: str) -> Observation:
    return Observation("unknown", doubt=f"The program could not be tried. {reason}")


def _command_for_name(facts: Facts) -> CommandLine | None:
    launch, program = facts.launch, facts.program
    if launch.argv or not launch.program or (program and program.kind in ("library", "package")):
        return None
    try:
        # For a package, this is its launcher. The program in the facts is the file behind it.
        path = os.fspath(find_program(launch.program, launch, Reader()))
    except DoctorError:
        path = os.path.abspath(launch.program)
    return CommandLine((path,), path, launch.env)


def _run(facts: Facts, command: CommandLine, changes: Changes, seconds: float) -> Completed:
    env = with_changes(facts.launch.env, changes)
    return processes.run_tool(command.argv_with_changes(changes), timeout=seconds, env=env)


def _try_llama(
    facts: Facts,
    command: CommandLine,
    args: LlamaArgs,
    changes: Changes,
    expected: Prediction,
    seconds: float,
) -> Observation:
    if place := commands.obstacle(args):
        return _not_tried(f"The trial's own model cannot be used with {place}.")
    subcommand = command.arguments[:1] if file_name(command.path) == COMBINED_PROGRAM else ()
    gpu_count, listed = len(facts.machine.gpus), listed_devices(expected)
    with tempfile.TemporaryDirectory(prefix="rocmdoctor-live-") as folder:
        changes = (*changes, *_trial_variables(command, folder))
        usage = _run(facts, command.with_arguments([*subcommand, "--help"]), changes, seconds)
        known = set(usage.output.replace(",", " ").split())
        if (not usage.ok and "--model" not in known) or usage.timed_out:
            return Observation("fails", (), usage)
        model = Path(folder, "model.gguf")
        write_tiny_model(model, layers=2 * min(max(gpu_count, 1), commands.MAX_DEVICES))
        predicted = [device.name for device in used_devices(expected)]
        arguments = commands.trial_arguments(args, known, model, gpu_count, predicted)
        command = command.with_arguments([*subcommand, *arguments])
        if args.tool != commands.SERVER:
            return observe_llama(
                _run(facts, command, changes, seconds), None, facts.machine, listed
            )
        env = with_changes(facts.launch.env, changes) | {KEY_VARIABLE: secrets.token_hex(16)}
        run, answered = ask_server(command.argv_with_changes(changes), env, seconds)
    return observe_llama(run, answered, facts.machine, listed)


def _trial_variables(command: CommandLine, folder: str) -> Changes:
    """Removes llama.cpp's own defaults, and sends what the program writes into the folder."""
    own = ("LLAMA_ARG_", "LLAMA_LOG_", KEY_VARIABLE)
    changes = [SetEnv(name, None) for name in command.env if name.startswith(own)]
    # After a failure, ggml would start a debugger, which is slow.
    changes += [SetEnv("GGML_NO_BACKTRACE", "1"), SetEnv("XDG_CACHE_HOME", folder)]
    # A temporary folder that does not work is a fault of the launch, so the trial must keep it.
    if os.path.abspath(command.env.get("TMPDIR") or "/tmp") == os.path.dirname(folder):
        changes.append(SetEnv("TMPDIR", folder))
    return tuple(changes)
