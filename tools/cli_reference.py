"""Writes the command reference from the commands' own help: `cli_reference.py docs/cli.md`."""

import sys
from pathlib import Path

import click

from wavespan.cli import cli

_OPENING = """\
# Command reference

This page is the output of `wavespan VERB --help`.

An INPUT is a capture or [another profiler's files](importing.md): a file or a folder, which is
searched recursively. Formats are recognised by content, gzipped or not, and several are merged.

`record` exits as its program does. Other verbs exit with 0 on success, with 1 if data could not be
written or delivered, and with 2 on bad usage or input.

For shell completion, add one of these to the shell's start-up file:

```
eval "$(_WAVESPAN_COMPLETE=bash_source wavespan)"
eval "$(_WAVESPAN_COMPLETE=zsh_source wavespan)"
_WAVESPAN_COMPLETE=fish_source wavespan | source
```
"""


def page() -> str:
    """The whole page, as Markdown."""
    settings = {**cli.context_settings, "terminal_width": 100, "max_content_width": 100}
    root = click.Context(cli, info_name="wavespan", **settings)
    sections = [_OPENING]
    for verb in cli.list_commands(root):
        command = cli.get_command(root, verb)
        assert command is not None
        text = command.get_help(click.Context(command, info_name=verb, parent=root))
        sections.append(f"## {verb}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(page(), encoding="utf-8")
