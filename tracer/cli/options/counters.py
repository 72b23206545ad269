"""The names that `--counters` and `--pmc` take. Their table loads only when one is given."""

from collections.abc import Callable

import click

from wavespan.cli.options import Verb, listed

_NEAREST = 4
_LISTS = ("--pmc", "--counters")


def _known() -> list[str]:
    from wavespan.schemas.counters import all_names

    return all_names()


def _refusal(name: str, known: list[str]) -> str:
    import difflib

    alike = difflib.get_close_matches(name.lower(), {each.lower() for each in known}, _NEAREST)
    nearest = [each for lower in alike for each in known if each.lower() == lower]
    guess = f" The nearest names are {', '.join(nearest)}." if nearest else ""
    return (
        f"{name!r} is no counter, metric or set that can be recorded.{guess} "
        "`wavespan doctor --counters` lists them all."
    )


def _names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    """The option's callback. Case matters: `LDSBankConflict` is not `LdsBankConflict`."""
    if not given:
        return ()
    names, known = listed(word for text in given for word in text.split()), _known()
    if not names:
        raise click.BadParameter("it is empty. Give a set, such as default, or names.")
    for name in names:
        if name not in known:
            raise click.BadParameter(_refusal(name[:100], known))
    return tuple(dict.fromkeys(names))


def _completions(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    """The shell's completion of a comma list."""
    earlier, comma, last = typed.rpartition(",")
    return [earlier + comma + name for name in _known() if name.startswith(last)]


def counters_option(flag: str, about: str, metavar: str = "SET|NAME,...") -> Callable[[Verb], Verb]:
    """An option that takes sets, metrics and counters."""
    return click.option(
        flag,
        multiple=True,
        callback=_names,
        shell_complete=_completions,
        metavar=metavar,
        help=about,
    )


class WithPmcList(click.Command):
    """A verb whose lists of counters take any number of words, as rocprofv3's `--pmc` does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(
            ctx, self._joined(ctx, args) if any(map(_is_list, args)) else args
        )

    def _joined(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With `--pmc A B` as `--pmc A,B`. The program's own arguments stay as they are."""
        options = [each for each in self.params if isinstance(each, click.Option)]
        is_flag = {spelling: each.is_flag for each in options for spelling in each.opts}
        letters = "".join(word[1] for word in is_flag if len(word) == 2 and is_flag[word])
        takes_program = not ctx.allow_interspersed_args
        done, rest = list[str](), list(args)
        while rest and rest[0] != "--" and (rest[0].startswith("-") or not takes_program):
            done.append(word := rest.pop(0))
            last = word[:1] + word[1:].lstrip(letters)  # of short options in one word, as in -qo
            if not is_flag.get(last, True) and rest:
                done.append(rest.pop(0))
            while _is_list(word) and rest and _is_a_name(rest[0], takes_program):
                done[-1] += "," + rest.pop(0)
        return done + rest


def _is_list(word: str) -> bool:
    return word.partition("=")[0] in _LISTS


def _is_a_name(word: str, may_be_a_program: bool) -> bool:
    """Whether a word after `--pmc` or `--counters` is meant as a counter, even a misspelt one."""
    import shutil  # it loads three compression libraries

    if word.startswith("-") or word.isdecimal() or "/" in word:
        return False
    return not (may_be_a_program and word not in _known() and shutil.which(word))
