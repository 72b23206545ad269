"""Write a file that derives from the record kinds: `generate.py header|categories|tables OUT`."""

import importlib
import sys
from pathlib import Path


def main() -> None:
    """Run from the source tree, where the package is not yet installed as `wavespan.schemas`."""
    what, output = sys.argv[1:]
    folder = Path(__file__).resolve().parent
    sys.path[0] = str(folder.parent)
    sys.dont_write_bytecode = True
    render = importlib.import_module(f"{folder.name}.render")
    text = {
        "header": render.cpp_header,
        "categories": render.python_categories,
        "tables": render.markdown_tables,
    }[what]().encode()
    if not (Path(output).exists() and Path(output).read_bytes() == text):  # or all is built again
        Path(output).write_bytes(text)


if __name__ == "__main__":
    main()
