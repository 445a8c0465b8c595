"""Tables that read well both on a terminal and in a page."""

import re
from collections.abc import Sequence


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A column whose cells all open with a digit is set to the right."""
    columns = list(zip(heading, *rows, strict=True))
    widths = [max(3, *map(len, column)) for column in columns]
    numeric = [all(re.match(r"[~\d]|-?$", cell) for cell in column[1:]) for column in columns]

    def line(cells: Sequence[str]) -> str:
        padded = (c.rjust(w) if n else c.ljust(w) for c, w, n in zip(cells, widths, numeric, strict=True))
        return f"| {' | '.join(padded)} |"

    rule = ["-" * (width - 1) + (":" if right else "-") for width, right in zip(widths, numeric, strict=True)]
    return "\n".join(map(line, [heading, rule, *rows]))


def replace_section(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- {name}: written by make bench-docs -->\n", f"<!-- end of {name} -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise SystemExit(f"bench: the page needs the lines {opening.strip()} and {closing}")
    return f"{before}{opening}\n{text}\n\n{closing}{after}"
