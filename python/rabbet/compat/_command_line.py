"""Python's own command line."""

from collections.abc import Sequence

_WITH_VALUE = "WX"
_PROGRAMS = "cm"


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The interpreter's flags and the program, with each flag and value as a word of its own.

    `-uWerror -mtool x` gives `-u -W error` and `-m tool x`.
    """
    flags, rest = list[str](), list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        if word.startswith("--"):
            flags.append(word)
            if word == "--check-hash-based-pycs" and rest:
                flags.append(rest.pop(0))
            continue
        for end, letter in enumerate(word[1:], 2):
            if letter not in _WITH_VALUE + _PROGRAMS:
                flags.append(f"-{letter}")
                continue
            if word[end:]:
                rest.insert(0, word[end:])
            if letter in _PROGRAMS:
                return flags, [f"-{letter}", *rest]
            flags += [f"-{letter}", *rest[:1]]
            del rest[:1]
            break
    return flags, rest
