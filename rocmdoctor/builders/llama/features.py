"""Says which features a llama.cpp build will lack, before the user finds out by trying them."""

import re
from collections.abc import Mapping
from pathlib import Path

from rocmdoctor.builders.llama.prerequisites import has_header
from rocmdoctor.builders.llama.tree import Tree
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix

PREBUILT_UI_OPTIONS = ("LLAMA_USE_PREBUILT_UI", "LLAMA_USE_PREBUILT_WEBUI")

_BUILD_UI_OPTIONS = ("LLAMA_BUILD_UI", "LLAMA_BUILD_WEBUI")
_OTHER_TLS_OPTIONS = ("LLAMA_BUILD_BORINGSSL", "LLAMA_BUILD_LIBRESSL")
_NO_USABLE_OPENSSL = re.compile(r"Could NOT find OpenSSL|OPENSSL_VERSION_SUPPORTED - Failed")
_NO_DOWNLOADS = "The programs will not be able to download models, so the option -hf will fail."

OPENSSL_MISSING = Finding(
    "toolchain-incomplete",
    "warning",
    f"The development files of OpenSSL 3 were not found. {_NO_DOWNLOADS}",
    cure=Fix.of(
        "Install the package libssl-dev (Debian and Ubuntu) or openssl-devel (Fedora), and build "
        "again. If you do not need -hf, add -D LLAMA_OPENSSL=OFF instead."
    ),
)
_CURL_MISSING = Finding(
    "toolchain-incomplete",
    "warning",
    f"The development files of curl were not found. {_NO_DOWNLOADS}",
    cure=Fix.of(
        "Install the package libcurl4-openssl-dev (Debian and Ubuntu) or libcurl-devel (Fedora), "
        "and build again. If you do not need -hf, add -D LLAMA_CURL=OFF instead."
    ),
)


def missing_features(
    tree: Tree, defines: Mapping[str, str], env: Mapping[str, str]
) -> list[Finding]:
    """A feature is not mentioned if the user has decided about it with an option."""
    values = {name.partition(":")[0]: value for name, value in defines.items()}
    return [*_missing_downloads(tree, values, env), *_missing_web_ui(tree, values)]


def openssl_was_refused(configure_output: str) -> bool:
    return bool(_NO_USABLE_OPENSSL.search(configure_output))


def _missing_downloads(
    tree: Tree, defines: Mapping[str, str], env: Mapping[str, str]
) -> list[Finding]:
    if tree.declared("LLAMA_CURL") and has_header("curl/curl.h", env):
        return []
    if not tree.declared("LLAMA_OPENSSL"):
        return (
            [_CURL_MISSING] if tree.declared("LLAMA_CURL") and "LLAMA_CURL" not in defines else []
        )
    has_other_library = any(_is_on(defines.get(name, "OFF")) for name in _OTHER_TLS_OPTIONS)
    if has_other_library or not _is_on(defines.get("LLAMA_OPENSSL", "ON")):
        return []
    named = (each.get("OPENSSL_ROOT_DIR", "") for each in (defines, env))
    folders = [*named, *defines.get("CMAKE_PREFIX_PATH", "").split(";")]
    is_found = has_header("openssl/ssl.h", env, [Path(folder) for folder in folders if folder])
    return [] if is_found else [OPENSSL_MISSING]


def _is_on(value: str) -> bool:
    return value.upper() in ("1", "ON", "YES", "TRUE", "Y")


def _missing_web_ui(tree: Tree, defines: Mapping[str, str]) -> list[Finding]:
    options = tree.declared(*PREBUILT_UI_OPTIONS)
    if not options or any(name in defines for name in (*PREBUILT_UI_OPTIONS, *_BUILD_UI_OPTIONS)):
        return []
    if (tree.folder / "tools/ui/dist/index.html").is_file():
        return []
    message = (
        "rocmdoctor turns off the download of llama-server's web UI (the chat page), because the "
        "build should not use the network. The server's API works without it."
    )
    fix = Fix.of(f"To get the web UI, build with -D {options[0]}=ON.")
    return [Finding("not-checked", "info", message, cure=fix)]
