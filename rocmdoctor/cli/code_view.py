"""Files against targets, as a table or as JSON."""

from collections.abc import Sequence
from typing import Any

from rocmdoctor.cli import output
from rocmdoctor.facts.program import CodeFile
from rocmdoctor.targets import target_order

_FORMAT_NAMES = {"plain": "", "bare": "", "fatbin": "", "kpack": "kpack"}


def file_json(file: CodeFile) -> dict[str, Any]:
    counts, total = file.target_counts, file.bundle_count
    images = [image for bundle in file.bundles for image in bundle.images]
    versions = {image.version for image in images if image.version and file.vendor == "amd"}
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


def _notes(file: CodeFile) -> str:
    facts = file_json(file)
    notes = [f"{file.bundle_count} bundle{'s' * (file.bundle_count > 1)}"]
    notes += [_FORMAT_NAMES.get(name, f"compressed v{name[-1]}") for name in facts["formats"]]
    notes += [f"code object v{version}" for version in facts["code_object_versions"]]
    return ", ".join(filter(None, notes))


def show_code(files: Sequence[CodeFile]) -> None:
    if not files:
        output.line("No GPU code found.")
        return
    counts = [file.target_counts for file in files]
    targets = sorted({target for count in counts for target in count}, key=target_order)
    # Targets run down the page, since a few files commonly hold a dozen of them.
    rows: list[list[output.Span]] = [["", *((file.name, "bold") for file in files)]]
    for target in targets:
        rows.append(
            [
                target,
                *(
                    _cell(c.get(target, 0), f.bundle_count)
                    for c, f in zip(counts, files, strict=True)
                ),
            ]
        )
    is_table = (
        sum(max(len(file.name), 14) + 3 for file in files) + max(map(len, ["", *targets]))
        < output.width()
    )
    if is_table and targets:
        output.table(rows)
        output.line()
    for file, count in zip(files, counts, strict=True):
        output.line((file.path, "bold"))
        output.line("  ", (_notes(file), "dim"))
        if not is_table:
            total = file.bundle_count
            own = (
                t if count[t] == total else f"{t} (only {count[t]} of {total})"
                for t in targets
                if t in count
            )
            output.paragraph(" ".join(own), "  ")


def _cell(count: int, total: int) -> output.Span:
    if count == total:
        return "yes", "green"
    return (f"only {count} of {total}", "yellow") if count else "-"
