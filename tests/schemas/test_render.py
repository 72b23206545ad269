from toolchain import ROOT
from wavespan.schemas.records import STORED_KINDS
from wavespan.schemas.render import markdown_tables


def test_the_page_of_record_kinds_is_current():
    page = (ROOT / "docs" / "record-kinds.md").read_text(encoding="utf-8")
    assert page == markdown_tables(), "run: make reference"


def test_no_two_kinds_share_a_number():
    assert len({kind.KIND for kind in STORED_KINDS} - {0}) == len(STORED_KINDS)
