"""inspect --json"""

from collections.abc import Iterable

from typing_extensions import TypedDict

from rocmdoctor.cli.json_output.common import SCHEMA, OutputJson, findings_json
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.program import BundleFormat, CodeFile
from rocmdoctor.facts.targets import target_order


class FileJson(TypedDict):
    path: str
    bundles: int
    targets: list[str]
    partial_targets: dict[str, int]
    formats: list[BundleFormat]
    code_object_versions: list[int]


class InspectJson(OutputJson):
    files: list[FileJson]


def file_json(file: CodeFile) -> FileJson:
    counts, total = file.target_counts, file.bundle_count
    images = [image for bundle in file.bundles for image in bundle.images]
    versions = {image.version for image in images if image.version and file.backend == "hip"}
    return {
        "path": file.path,
        "bundles": total,
        "targets": sorted(file.targets, key=target_order),
        "partial_targets": {
            t: counts[t] for t in sorted(counts, key=target_order) if counts[t] < total
        },
        "formats": sorted({bundle.format for bundle in file.bundles}),
        "code_object_versions": sorted(versions),
    }


def inspect_json(files: Iterable[CodeFile], findings: Iterable[Finding]) -> InspectJson:
    return InspectJson(
        schema=SCHEMA, files=[*map(file_json, files)], findings=findings_json(findings)
    )
