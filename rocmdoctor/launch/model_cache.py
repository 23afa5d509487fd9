"""Finds the local file of a model that llama.cpp downloads itself. It never uses the network.

Newer builds share Hugging Face's cache. Older ones have a flat folder with a manifest for each tag.
"""

import contextlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rocmdoctor.apps.llama_cpp import options
from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.repository import choose_model, choose_projector
from rocmdoctor.binaries.llama import knows_hub_cache
from rocmdoctor.facts.program import Program
from rocmdoctor.launch.option_files import home_folder

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MAX_MANIFEST_BYTES = 1 << 20
# The first of these variables that is set names the cache, together with the folders after it.
_HUB_FOLDERS = {
    "LLAMA_CACHE": "",
    "HF_HUB_CACHE": "",
    "HUGGINGFACE_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
}


class Download(NamedTuple):
    name: str  # The repository or the address, without any password or token.
    path: str | None = None  # None if it is not downloaded yet, or rocmdoctor cannot tell.
    projector: str | None = None  # The repository's projector, if llama.cpp loads it by itself.


def cached_download(
    args: LlamaArgs, program: Program | None, *, draft: bool = False
) -> Download | None:
    """Looks for the launch's model, or for its draft model. None if that is not a download."""
    if draft:
        # With -hfd, -md names a file of the repository.
        repository, file = _value(args, options.DRAFT_HF_REPO), _value(args, options.DRAFT_MODEL)
        if not repository:
            return None
        return _from_repository(repository, file, args.env, program)._replace(projector=None)
    if built_in := args.settings(*options.BUILT_IN_MODEL.names):
        return Download(built_in[-1].key)
    if name := _value(args, options.DOCKER_REPO):
        return Download(name)
    if repository := _value(args, options.HF_REPO):
        found = _from_repository(repository, _value(args, options.HF_FILE), args.env, program)
        return found if _loads_own_projector(args) else found._replace(projector=None)
    return _from_url(args, options.MODEL_URL, options.MODEL)


def cached_projector(args: LlamaArgs) -> Download | None:
    """Looks for the file of --mmproj-url. None without that option."""
    return _from_url(args, options.PROJECTOR_URL, options.PROJECTOR)


def _value(args: LlamaArgs, option: options.Option) -> str:
    return args.value(*option.names) or ""


def _loads_own_projector(args: LlamaArgs) -> bool:
    is_named = args.has(*options.PROJECTOR.names, *options.PROJECTOR_URL.names)
    return args.tool in options.PROJECTOR.tools and not is_named and not args.has("--no-mmproj")


def _from_url(args: LlamaArgs, url: options.Option, saved_as: options.Option) -> Download | None:
    if not (address := re.split(r"[#?]", _value(args, url))[0]):
        return None
    path = _value(args, saved_as) or _flat_cache(args.env) / address.rpartition("/")[2]
    return Download(re.sub(r"//[^/]*@", "//", address), _existing(path))


def _from_repository(
    name: str, file: str, env: Mapping[str, str], program: Program | None
) -> Download:
    repository, has_tag, rest = name.partition(":")
    tag = rest.rpartition(":")[2] if has_tag else ""
    if not _REPOSITORY.fullmatch(repository):
        return Download(name)
    if not program or program.guessed_for or program.kind == "installed":
        layouts = [_in_hub_cache, _in_flat_cache]
    else:
        layouts = [_in_hub_cache if knows_hub_cache(program) else _in_flat_cache]
    for find in layouts:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            model, projector = map(_existing, find(repository, tag, file, env))
            if model:
                return Download(name, model, projector)
    return Download(name)


def _existing(path: str | Path | None) -> str | None:
    return os.fspath(path) if path and os.path.isfile(path) else None


def _in_hub_cache(
    repository: str, tag: str, file: str, env: Mapping[str, str]
) -> Sequence[Path | None]:
    named = (Path(env[name], below) for name, below in _HUB_FOLDERS.items() if env.get(name))
    cache = next(named, Path(home_folder(env), ".cache/huggingface/hub"))
    folder = cache / f"models--{repository.replace('/', '--')}"
    snapshot = folder / "snapshots" / _commit(folder / "refs")
    files = sorted(
        path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if not path.is_dir()
    )
    model = file or choose_model(files, tag)
    if model not in files or "preset.ini" in files:  # That file replaces the model.
        return None, None
    projector = choose_projector(files, model)
    return snapshot / model, snapshot / projector if projector else None


def _commit(refs: Path) -> str:
    """The commit of the branch main, or else that of any other branch."""
    for ref in sorted(filter(Path.is_file, refs.iterdir()), key=lambda ref: ref.name != "main"):
        with ref.open(errors="replace") as file:
            if re.fullmatch(r"[0-9a-fA-F]{40}", commit := file.readline(100).rstrip("\n")):
                return commit
    raise FileNotFoundError(refs)


def _flat_cache(env: Mapping[str, str]) -> Path:
    caches = env.get("XDG_CACHE_HOME") or Path(home_folder(env), ".cache")
    return Path(env.get("LLAMA_CACHE") or Path(caches, "llama.cpp"))


def _in_flat_cache(
    repository: str, tag: str, file: str, env: Mapping[str, str]
) -> Sequence[Path | None]:
    cache, names = _flat_cache(env), [file, ""]
    if not file:
        manifest = cache / f"manifest={repository}={tag or 'latest'}.json".replace("/", "=")
        if not manifest.is_file():
            return None, None
        with manifest.open("rb") as stream:
            content = json.loads(stream.read(_MAX_MANIFEST_BYTES))
        names = [_file_in_manifest(content, key) for key in ("ggufFile", "mmprojFile")]
    return [cache / f"{repository}_{name}".replace("/", "_") if name else None for name in names]


def _file_in_manifest(manifest: object, key: str) -> str:
    entry = manifest.get(key) if isinstance(manifest, dict) else None
    return str(entry.get("rfilename", "")) if isinstance(entry, dict) else ""
