"""Open a trace in the real Perfetto UI (v52.0) in headless Chromium.

    python -m support.perfetto_ui TRACE OUT.png [--area REGEX [--tab NAME] | --slice ID]

The UI is served on a free loopback port, and every request to another address is blocked.
"""

import argparse
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from support.missing import missing
from support.trace_processor import ui_folder

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_LOADED_OR_FAILED = """() => document.querySelector('.pf-modal-dialog, .modal-dialog')
    || (window.app?.trace && !window.app.isLoadingTrace)"""
_EXPAND_AND_LIST = """() => {
  const lines = [];
  const visit = (node, depth) => {
    if (node.hasChildren) node.expand();
    if (!node.headless) lines.push('  '.repeat(depth) + node.name);
    node.children.forEach((child) => visit(child, node.headless ? depth : depth + 1));
  };
  app.trace.workspace.children.forEach((node) => visit(node, 0));
  if (app.sidebar.visible) app.sidebar.toggleVisibility();
  return lines;
}"""
_SELECT_AREA = """(pattern) => {
  const {workspace, selection, traceInfo: {start, end}} = app.trace;
  const trackUris = workspace.flatTracks
      .filter((node) => node.uri && new RegExp(pattern).test(node.name))
      .map((node) => node.uri);
  selection.selectArea({start, end, trackUris});
}"""
_SELECT_SLICE = "(id) => app.trace.selection.selectSqlEvent('slice', id)"


@contextmanager
def serve_ui(trace: Path) -> Iterator[str]:
    """Serve the UI with `trace` and yield the origin."""
    root = ui_folder()

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            # This build asks for /vizviewer_info and, on a 200, opens /localtrace.
            special = {"/vizviewer_info": root / "LICENSE", "/localtrace": trace}
            return str(special.get(path) or super().translate_path(path))

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), lambda *args: Handler(*args, directory=str(root))
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def find_chromium() -> str:
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    found = next(filter(None, map(shutil.which, names)), None)
    return found or missing("no Chromium: install it, or set $CHROMIUM")


@contextmanager
def open_ui(trace: Path, width: int = 1600, height: int = 1000) -> Iterator[Page]:
    """Yield a page with `trace` loaded. In its scripts, `app.trace` is the UI's API."""
    chromium = find_chromium()
    with serve_ui(trace.resolve(strict=True)) as origin, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)
        page = browser.new_page(
            viewport={"width": width, "height": height}, service_workers="block"
        )
        page.route(lambda url: not url.startswith(origin + "/"), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('cookieAck', 'true')")
        page.goto(origin + "/?testing=1")  # testing=1 turns analytics off
        page.wait_for_function(_LOADED_OR_FAILED, timeout=600_000)
        if dialog := page.query_selector(".pf-modal-dialog, .modal-dialog"):
            raise RuntimeError(f"the UI refused the trace: {dialog.inner_text()[:500]}")
        settle(page)
        yield page


def settle(page: Page) -> None:
    """Wait until the UI has finished its queries and redraws."""
    page.evaluate("() => { app.raf.scheduleFullRedraw(); return waitForPerfettoIdle(400); }")


def screenshot(trace, png, width=1600, height=1000, area=None, tab=None, slice_id=None):
    """Expand every group, save a picture, and return the track tree as indented lines.

    `area` selects all time on the tracks that match it; `tab` is clicked in the details panel.
    """
    with open_ui(Path(trace), width, height) as page:
        tracks = page.evaluate(_EXPAND_AND_LIST)
        if area is not None:
            page.evaluate(_SELECT_AREA, area)
        if slice_id is not None:
            page.evaluate(_SELECT_SLICE, slice_id)
        settle(page)
        if tab is not None:
            page.get_by_text(tab).first.click()
            settle(page)
        page.screenshot(path=png)
    return tracks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=screenshot.__doc__)
    parser.add_argument("trace")
    parser.add_argument("png")
    parser.add_argument("--width", type=int, default=1600)
    parser.add_argument("--height", type=int, default=1000)
    parser.add_argument("--area", metavar="REGEX")
    parser.add_argument("--tab", metavar="NAME")
    parser.add_argument("--slice", type=int, dest="slice_id", metavar="ID")
    print(*screenshot(**vars(parser.parse_args())), sep="\n")
