"""The table of applications."""

from rocmdoctor.apps.app import App
from rocmdoctor.apps.llama_cpp.app import LLAMA_CPP, LLAMA_CPP_PYTHON
from rocmdoctor.apps.ollama import OLLAMA
from rocmdoctor.apps.other import INSTALLED_ROCM, OTHER_PROGRAM
from rocmdoctor.apps.pytorch import PYTORCH
from rocmdoctor.facts.program import Program

# The order matters, because the first application that recognises a program is used.
APPS = (INSTALLED_ROCM, OLLAMA, LLAMA_CPP_PYTHON, LLAMA_CPP, PYTORCH, OTHER_PROGRAM)


def app_of(program: Program | None) -> App:
    return next(app for app in APPS if app.recognises(program)) if program else INSTALLED_ROCM
