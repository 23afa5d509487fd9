"""Adds advice on where to set a variable if a container or a service starts the program."""

from rocmdoctor.facts.changes import values_set
from rocmdoctor.facts.fix import Fix, SetEnv, Step
from rocmdoctor.facts.launch import Origin
from rocmdoctor.text.shells import shell_word
from rocmdoctor.text.wording import listing


def with_origin_advice(fix: Fix, origin: Origin) -> Fix:
    return Fix.any_of(*(Fix.of(*steps, _advice(steps, origin)) for steps in fix.alternatives))


def _advice(steps: tuple[Step, ...], origin: Origin) -> str:
    values = values_set(step for step in steps if isinstance(step, SetEnv) and not step.prepend)
    pairs = [f"{name}={shell_word(value)}" for name, value in values.items()]
    if pairs and origin == "container":
        flags = " ".join(f"-e {pair}" for pair in pairs)
        return f"For a container, add {flags} to the command that starts the container instead."
    if pairs and origin == "unit":
        settings = listing(f"Environment={pair}" for pair in pairs)
        return (
            f"For a service, add {settings} to its unit (systemctl edit). Then restart the service."
        )
    return ""
