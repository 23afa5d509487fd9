"""A program, as read from its files. Snapshots store these fields: add, never rename."""

from dataclasses import dataclass
from typing import Literal

from rocmdoctor.facts.machine import Vendor
from rocmdoctor.text import file_name

BundleFormat = Literal["plain", "ccob1", "ccob2", "ccob3", "kpack", "bare", "fatbin"]
FolderVariable = Literal["ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH"]


@dataclass(frozen=True)
class Image:
    """Code for one target: gfx90a:xnack-, gfx11-generic, amdgcnspirv, sm_90a or compute_80."""

    target: str
    version: int | None = None  # The code object version, or that of PTX or a cubin (87 for 8.7).


@dataclass(frozen=True)
class Bundle:
    """`count` bundles that are alike. The runtime picks one image from each bundle."""

    format: BundleFormat
    images: tuple[Image, ...]
    count: int = 1


@dataclass(frozen=True)
class CodeFile:
    """A file with GPU code. Its role says how much of that the program needs:

    own, blas   every bundle
    framework   some bundles; the others are for particular chips
    library     perhaps none: it is only linked
    """

    path: str
    vendor: Vendor
    bundles: tuple[Bundle, ...]
    role: Literal["own", "blas", "framework", "library"] = "own"

    @property
    def name(self) -> str:
        return file_name(self.path)

    @property
    def bundle_count(self) -> int:
        return sum(bundle.count for bundle in self.bundles)

    @property
    def target_counts(self) -> dict[str, int]:
        """How many bundles hold each target."""
        counts: dict[str, int] = {}
        for bundle in self.bundles:
            for target in dict.fromkeys(image.target for image in bundle.images):
                counts[target] = counts.get(target, 0) + bundle.count
        return counts

    @property
    def targets(self) -> tuple[str, ...]:
        """Those in every bundle."""
        total = self.bundle_count
        return tuple(target for target, count in self.target_counts.items() if count == total)


@dataclass(frozen=True)
class TensileFolder:
    """The kernel files that a loaded rocBLAS or hipBLASLt will look for."""

    path: str
    targets: tuple[str, ...] = ()  # Those with an index file.
    exists: bool = True
    variable: FolderVariable | None = None  # The one that chose the folder, if one did.
    default: "TensileFolder | None" = None  # What would be used without that variable.
    shared_index: bool = False  # It has an index that names no target.
    incomplete: tuple[str, ...] = ()  # Targets whose index is empty, or has no kernel files.


@dataclass(frozen=True)
class HipRuntime:
    path: str
    version: str | None = None  # HIP's own, which left ROCm's at 7.15.
    is_debians: bool = False  # Debian's builds carry patches, and keep their assertions.
    version_is_floor: bool = False  # It is this version or a later one of the same major.
    hsa_version: str | None = None  # Of the HSA runtime's library, as 1.13.0.
    refuses_spirv: bool = False  # Its comgr cannot compile it. Looked into only where there is any.


@dataclass(frozen=True)
class MissingLibrary:
    """`fatal` stops the program; otherwise it goes on without that GPU back end."""

    name: str
    needed_by: str
    fatal: bool
    vendor: Vendor | None = None  # Whose GPUs are lost for it.
    found_in: str | None = None  # A folder off the search path that has it.


CPU = "cpu"  # Stands for the CPU in a list of chips.
HELPERS = ("quantize", "tokenize", "gguf", "gguf-split", "gguf-hash", "fit-params")
# These keep each library of one release in a folder of its own.
PACKAGE_STORES = ("/nix/store/", "/gnu/store/", "/spack/", "/_rocm_sdk_")


@dataclass(frozen=True)
class Program:
    path: str
    kind: Literal["executable", "library", "package", "installed"] = "executable"
    code: tuple[CodeFile, ...] = ()
    libraries: tuple[str, ...] = ()  # All that it loads, in order, plugins included.
    plugins: tuple[str, ...] = ()  # Those of `libraries` that no DT_NEEDED names.
    missing: tuple[MissingLibrary, ...] = ()
    hip: HipRuntime | None = None
    rocblas: TensileFolder | None = None
    hipblaslt: TensileFolder | None = None
    cuda_version: str | None = None  # Of the CUDA runtime that it loads.
    other_backends: tuple[str, ...] = ()  # vulkan, sycl, opencl, metal ...
    uses_ggml: bool = False
    may_load_more: bool = False  # It shows no GPU code, but opens libraries or starts programs.
    skips_igpus: bool | None = False  # Leaves an iGPU unused beside a discrete GPU; None: unknown.
    started_by: str | None = None  # The script, interpreter or wrapper that will load it.
    guessed_for: str | None = None  # The script or wrapper that this only stands in for.
    unread: tuple[str, ...] = ()  # Why a file that it loads could not be read.
    called: str = ""  # The name that the user typed.
    rocm_files: tuple[str, ...] = ()  # ROCm's core libraries, with links resolved.
    has_launcher: bool = False  # It is started by a bundle's script, which plans by itself.
    wrong_results_on: tuple[str, ...] = ()  # The chips on which its build's smoke test failed.

    @property
    def name(self) -> str:
        return file_name(self.path)

    @property
    def is_helper(self) -> bool:
        """One of llama.cpp's tools that loads the GPU code and launches none of it."""
        return self.name.removeprefix("llama-") in HELPERS

    @property
    def vendors(self) -> tuple[Vendor, ...]:
        """Whose GPUs it has code for, AMD first."""
        found = {file.vendor for file in self.code}
        found |= {"amd"} if self.rocblas or self.hip else set()
        both: tuple[Vendor, ...] = ("amd", "nvidia")
        return tuple(vendor for vendor in both if vendor in found)
