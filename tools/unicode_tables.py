"""Writes src/language/tokenizer/unicode_tables.h. It needs `tokenizers` and `unicodedata2`.

Run it with Python 3.11, which knows the same Unicode as the oldest PCRE2 that we build with.
"""

import itertools
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import unicodedata2 as newest
from tokenizers import Regex, normalizers

HEADER = Path(__file__).parents[1] / "src/language/tokenizer/unicode_tables.h"
PCRE2_UNICODE = "14.0.0"
POINTS = [point for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000]
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Cf"
# utf8proc before 2.11 composes this vowel as if it were a final consonant.
HANGUL_BASE = 0x11A7


def runs(points: Iterable[int]) -> Iterator[tuple[int, int]]:
    for _, group in itertools.groupby(enumerate(sorted(points)), lambda pair: pair[1] - pair[0]):
        run = [point for _, point in group]
        yield run[0], run[-1]


def newer_characters() -> Iterator[str]:
    unassigned = "".join(c for c in map(chr, POINTS) if unicodedata.category(c) == "Cn")
    for category in CATEGORIES.split():
        members = normalizers.Replace(Regex(rf"\P{{{category}}}+"), "").normalize_str(unassigned)
        for first, last in runs(map(ord, members)):
            yield f'{{{first:#x}, {last:#x}, "{category}"}}'


def not_normalized() -> Iterator[str]:
    theirs = normalizers.NFKD()
    points = {HANGUL_BASE}
    for c in map(chr, POINTS):
        # The marks around it show its combining class.
        probe = f"\u0345{c}\u0334"
        matters = newest.combining(c) or newest.decomposition(c)
        if matters and theirs.normalize_str(probe) != newest.normalize("NFKD", probe):
            points.add(ord(c))
            # Nor may its parts compose.
            parts = newest.normalize("NFD", c)
            points.update(ord(part) for part in parts[:1])
    for first, last in runs(points):
        yield f"{{{first:#x}, {last:#x}}}"


def main() -> None:
    if unicodedata.unidata_version != PCRE2_UNICODE:
        sys.exit(f"this Python does not have Unicode {PCRE2_UNICODE}")
    HEADER.write_text(f"""\
// Where the `tokenizers` package knows another Unicode than PCRE2 and utf8proc.
// Written by tools/unicode_tables.py.
#pragma once

#include <string_view>

namespace rabbet::tokenizing {{

struct CharacterRange {{
  char32_t first, last;
  std::string_view category;
}};

// Its patterns know these, and PCRE2 10.42 does not.
inline constexpr CharacterRange kNewerCharacters[] = {{{", ".join(newer_characters())}}};

// Its normal forms leave these alone. In order.
inline constexpr CharacterRange kNotNormalized[] = {{{", ".join(not_normalized())}}};

}}  // namespace rabbet::tokenizing
""")


if __name__ == "__main__":
    main()
