import ast
import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from toolchain import ROOT
from wavespan.schemas import losses
from wavespan.schemas.losses import DECLARED, describe, explanation


def python_nodes():
    for folder in ("tracer", "schemas", "exporters"):
        for path in (ROOT / folder).rglob("*.py"):
            if path != ROOT / "schemas" / "losses.py":
                yield from ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def counted_by(node):
    """The expressions that name a loss where this node counts one."""
    match node:
        case ast.Call(func=ast.Attribute(attr="count_loss" | "lose"), args=[name, *_]):
            return [name]
        case ast.AugAssign(target=ast.Subscript(value=counts, slice=name)):
            return [name] if ast.unparse(counts).endswith("losses") else []
        case ast.AugAssign(target=counts, value=ast.Call() as added):
            keys = [key for each in added.args for key in getattr(each, "keys", [])]
            keys += [ast.Constant(keyword.arg) for keyword in added.keywords]
            return keys if ast.unparse(counts).endswith("losses") else []
    return []


def counted_in_python():
    found = set()
    for name in (name for node in python_nodes() for name in counted_by(node)):
        if isinstance(name, ast.Constant):
            found.add(name.value)
        elif (constant := ast.unparse(name).rpartition(".")[2]).isupper():
            found.add(constant.lower())
    return found


def in_the_collector(pattern):
    paths = (ROOT / "native" / "collector").rglob("*.*")
    code = re.sub("//.*", "", "".join(path.read_text(encoding="utf-8") for path in paths))
    return Counter(
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower() for name in re.findall(pattern, code)
    )


def test_the_declared_losses_are_those_that_something_counts():
    in_collector = set(in_the_collector(r"loss::k(?!Names\b)(\w+)"))
    assert counted_in_python() | in_collector == set(DECLARED)


def test_the_collector_has_one_counter_for_a_loss():
    assert set(in_the_collector(r"LossCounter \w+\{loss::k(\w+)\}").values()) == {1}


def test_each_constant_is_its_name_and_fits_a_slot_of_the_spool():
    constants = {key: value for key, value in vars(losses).items() if value in list(DECLARED)}
    assert constants == {name.upper(): name for name in DECLARED}
    assert all(re.fullmatch("[a-z_]{1,63}", name) for name in DECLARED)


def test_the_losses_of_stored_captures_are_declared():
    pinned = json.loads((ROOT / "tests/promises/format-1.json").read_text(encoding="utf-8"))
    stored = set(
        re.findall(r'"(\w+)":', "".join(re.findall(r'"losses": (\{.*?\})', json.dumps(pinned))))
    )
    assert stored
    assert stored <= set(DECLARED)


def test_meanings_and_cures_are_one_short_sentence_each():
    for loss in DECLARED.values():
        for text in (loss.meaning, loss.cure):
            assert re.fullmatch(r"[A-Z].{1,135}\.", text)
            assert ". " not in text


def test_every_flag_that_is_named_exists():
    flags = re.compile(r"--[a-z][a-z-]+")
    known = flags.findall((ROOT / "docs" / "cli.md").read_text(encoding="utf-8"))
    assert set(flags.findall(str(DECLARED))) <= set(known)


@pytest.mark.parametrize(("count", "amount"), [(1, "1 record"), (1200, "1,200 records")])
def test_a_loss_is_described_by_its_count_meaning_and_cure(count, amount):
    loss = DECLARED["buffer_full"]
    assert (
        describe(losses.BUFFER_FULL, count) == f"buffer_full: {amount}. {loss.meaning} {loss.cure}"
    )


def test_a_loss_of_something_other_than_records_says_so():
    assert describe(losses.QUEUE_NOT_TRACED, 2).startswith("queue_not_traced: 2 queues. ")


def test_a_name_from_a_file_cannot_begin_a_line_or_control_the_terminal():
    assert describe("a\n\x1b[2J\u202e", 1).startswith(r"a\n\x1b[2J\u202e: 1 record. ")


def test_an_unknown_loss_is_put_down_to_another_release():
    assert "Another release of wavespan" in explanation("from_the_future")


def test_importing_the_losses_loads_no_other_schema():
    script = "import sys, wavespan.schemas.losses; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if ".schemas." in name] == ["wavespan.schemas.losses"]
    assert "dataclasses" not in loaded
