"""The tables of facts, and the documents that must follow them."""

import re
import tomllib

import pytest

from rocmdoctor.checks.catalogue import entries
from rocmdoctor.checks.packages import NEEDS, distributions
from rocmdoctor.data import load_rows
from rocmdoctor.data.row_checks import FILES
from rocmdoctor.data.user_files import read_rows
from rocmdoctor.errors import InputError
from rocmdoctor.runtime.overrides import OverrideRule, substitutes
from rocmdoctor.targets import chip_of_pci_id, chip_of_product, chips, parse_targets
from tests.differential import RISKY, SOUND
from tests.lab import mkroot
from tests.machines import make_root, write_files
from tests.support import REPO, doctor

DATA = REPO / "rocmdoctor/data"


@pytest.mark.parametrize(
    ("name", "table"), [(name, table) for name, tables in FILES.items() for table in tables]
)
def test_shipped_rows_pass_the_checks_of_a_users_rows_unchanged(name, table):
    shipped = load_rows(name, table, FILES[name][table].row_type)
    assert read_rows(DATA / f"{name}.toml", FILES[name], table) == shipped


def test_a_user_can_add_to_every_table():
    assert {path.stem for path in DATA.glob("*.toml")} == set(FILES)


def test_tables_name_only_what_exists():
    rules = load_rows("overrides", "override", OverrideRule)
    assert {target for rule in rules for target in (*rule.real, *rule.claimed)} <= set(chips())
    assert {need for known in distributions() for need in known.packages} <= set(NEEDS)
    assert len({chip.elf for chip in chips().values()}) == len(chips())


@pytest.mark.parametrize("real", mkroot.CHIPS)
def test_only_sound_overrides_are_proposed(real):
    sound = {real} | SOUND.get(real, set())
    assert set(substitutes(real)) == sound
    assert set(substitutes(real, allow_risky=True)) == sound | {c for r, c in RISKY if r == real}


def test_pci_ids_and_product_names_agree_with_libdrm(lab):
    table = lab.run("", "cat", "/usr/share/libdrm/amdgpu.ids").stdout
    rows = re.findall(r"^([0-9A-F]{4}),\s*\w+,\s*(.+)$", table, re.MULTILINE)
    pairs = [
        (chip_of_pci_id(int(number, 16)), chip_of_product(name), name) for number, name in rows
    ]
    both = [(by_id.name, by_name.name, name) for by_id, by_name, name in pairs if by_id and by_name]
    assert len(both) > 200
    assert [each for each in both if each[0] != each[1]] == []


def test_a_user_can_add_a_chip(tmp_path):
    chip = '[[chip]]\nname = "gfx1031"\ngeneration = "x"\nproducts = "x"\nelf = 1\nllvm = 1\n'
    check = ("check", "--root", make_root(tmp_path / "root", "gfx1031"), "--json")
    env = {"ROCMDOCTOR_DATA": write_files(tmp_path, {"targets.toml": chip + "integrated = true"})}
    assert doctor(*check, env=env).json["gpus"][0]["integrated"] is True
    write_files(tmp_path, {"targets.toml": chip + "integrted = true"})
    assert doctor(*check, env=env).ids == ["bad-input"]


@pytest.mark.parametrize(
    ("typed", "targets"),
    [
        ("GFX1030", "gfx1030"),
        ("10.3.0, 9.0.10", "gfx1030 gfx90a"),
        ('"gfx1030;gfx1100;1030"', "gfx1030 gfx1100"),
        ("gfx90a:xnack-:sramecc+ gfx11-generic", "gfx90a:sramecc+:xnack- gfx11-generic"),
        ("sm86 8.9 SM_90a 120 compute_80", "sm_86 sm_89 sm_90a sm_120 compute_80"),
    ],
)
def test_targets_as_people_type_them(typed, targets):
    assert parse_targets(typed) == tuple(targets.split())


@pytest.mark.parametrize(
    ("typed", "hint"), [("gxf1030", "gfx1030"), ("gfx1030:xnack+", "plain"), (",", "Name")]
)
def test_a_mistyped_target(typed, hint):
    with pytest.raises(InputError) as raised:
        parse_targets(typed)
    assert hint in raised.value.finding.fix


def test_every_id_in_use_is_declared_and_every_declared_one_is_used():
    sources = [
        p
        for pattern in ("*.py", "*.sh", "signatures*.toml")
        for p in (REPO / "rocmdoctor").rglob(pattern)
    ]
    text = "\n".join(path.read_text() for path in sources)
    used = set(re.findall(r'(?:Finding\(\s*|\b(?:default_)?id ?= ?)"([a-z-]+)"', text))
    assert used <= set(entries())
    assert [id for id in entries() if id not in text] == []


def findings_page():
    rows = tomllib.loads((DATA / "findings.toml").read_text())["finding"]
    return [
        f"## {row['id']}\n\n{row['title']}. {row['meaning']}\n\nFix: {row['fix']}" for row in rows
    ]


def test_the_page_of_findings_follows_the_table():
    page = (REPO / "docs/findings.md").read_text()
    written = [" ".join(f"## {section}".split()) for section in page.split("\n## ")[1:]]
    assert written == [" ".join(entry.split()) for entry in findings_page()]
