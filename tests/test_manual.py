"""The manual's commands run, its links lead somewhere, and its reference pages are current."""

import re
import shlex
import shutil
import sys

import pytest

import wavespan as package
from support.cli import WAVESPAN, run, wavespan
from support.gpu import VirtualGpu
from support.programs import code_object, program
from support.promises import unpack_golden
from support.rocpd import recording, write_tables
from support.sampled import FAST, Run
from toolchain import ROOT
from wavespan.cli import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CLI_PAGE = ROOT / "docs" / "cli.md"
VERBS = "|".join(cli.list_commands(None))
#: These wait for a browser, a target or a cluster. They are parsed here, and run by other tests.
NEED_A_PEER = {"open", "attach", "--follow", "--scheduler"}
PLACEHOLDERS = {
    "PID": "1",
    "DIR": "run",
    "baseline.wspan": "before",
    "long-run": "run",
    "run --marker decode": "golden/timeline --marker step",
    "FILE": "run.pftrace",
    "gemm": "smooth",
    "/shared/": "",
    "/traces": "traces",
}
CAPTURES = ("run", "before", "after", "out", "job", "flight", "traces", "profiles/one")
DATABASES = ("4711_results.db", "results/4711_results.db", "rocprofv3-output/4711_results.db")


def command_lines():
    """Each distinct line of an example, less what stands around `wavespan` and its arguments."""
    pattern = rf"^(?: {{4}}.*?|\| .*?\| `)\bwavespan ((?:{VERBS}) [^>)|`#\n]*)"
    found = (re.findall(pattern, page.read_text(), re.M) for page in PAGES)
    return sorted({line.partition(" -- ")[0].strip() for lines in found for line in lines})


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    with VirtualGpu(tmp_path_factory.mktemp("manual")) as gpu:
        return Run.recorded(gpu, "rings 20", flags=FAST, RANK=0).capture


@pytest.mark.parametrize("line", command_lines())
def test_each_command_works(line, capture, gpu, monkeypatch, request):
    for example, ours in PLACEHOLDERS.items():
        line = line.replace(f" {example}", f" {ours}")
    verb, *arguments = words = shlex.split(line)
    if NEED_A_PEER & set(words):
        monkeypatch.chdir(gpu.folder)
        lay_out_inputs(gpu.folder, capture)
        assert cli.get_command(None, verb).make_context(verb, arguments).params
        return
    if verb == "send" or {"--otlp", "--endpoint", "--send"} & set(words):
        if "--endpoint" in words:
            del words[words.index("--endpoint") : words.index("--endpoint") + 2]
        rotel = request.getfixturevalue("rotel")
        words += ["--endpoint", rotel.grpc if "grpc" in words else rotel.http]
    if verb == "record":
        result = gpu.run(WAVESPAN, *words, "--", program("workload"), code_object(), cwd=gpu.folder)
        assert "error" not in result.stderr
        assert any(gpu.folder.glob("*/*.wspan")) != ("--dormant" in words)
    else:
        monkeypatch.chdir(gpu.folder)
        lay_out_inputs(gpu.folder, capture)
        result = wavespan(*words)
        assert result.stdout or result.stderr


def lay_out_inputs(folder, capture):
    for name in CAPTURES:
        shutil.copytree(capture, folder / name)
    unpack_golden("format-1", folder / "golden")
    for name in DATABASES:
        (folder / name).parent.mkdir(exist_ok=True)
        write_tables(folder / name, recording())


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_command_reference_is_current(tmp_path):
    run(sys.executable, ROOT / "tools" / "cli_reference.py", tmp_path / "cli.md")
    assert CLI_PAGE.read_text() == (tmp_path / "cli.md").read_text(), "run: make reference"


def test_the_python_reference_has_every_public_name():
    page = (ROOT / "docs" / "python.md").read_text()
    assert set(re.findall(r"^\| `wavespan\.(\w+)", page, re.M)) == set(package.__all__)
