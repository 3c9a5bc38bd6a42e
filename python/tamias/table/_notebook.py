"""A result in a notebook: a table that updates in place, until its query ends or the kernel is interrupted."""

from __future__ import annotations

import html
from typing import Any

from tamias import _engine
from tamias.table import _frames

MOST_ROWS = 100
LONGEST_VALUE = 1000
REFRESH_MILLIS = 250


def show(answer: _engine.Answer) -> None:
    ipython = _frames.library("IPython")
    job = answer.job()
    if job is not None and not answer.is_query:
        print(f"job `{job.name}` has been submitted, with the id {job.id}")
    elif not answer.has_content or not hasattr(ipython.get_ipython(), "kernel"):
        answer.print()
    else:
        follow(answer, ipython.display.DisplayHandle())


def follow(answer: _engine.Answer, handle: Any) -> None:
    names = answer.row_type().field_names()
    table = answer.live_table(MOST_ROWS)
    shown = rendered(names, table, "running")
    handle.display(shown, raw=True)
    state = "failed"
    try:
        while table.advance(REFRESH_MILLIS):
            if (current := rendered(names, table, "running")) != shown:
                shown = current
                handle.update(shown, raw=True)
        state = ""
    except KeyboardInterrupt:
        state = "cancelled"
    finally:
        if (job := answer.job()) is not None:
            job.cancel()
        handle.update(rendered(names, table, state), raw=True)


def rendered(names: list[str], table: _engine.LiveTable, state: str) -> dict[str, str]:
    """The table by its media types."""
    rows = [[value if value is None else shortened(value) for value in row] for row in table.texts()]
    count = table.count()
    note = f"{count:,} row{'' if count == 1 else 's'}"
    if count > len(rows):
        note += f", of which these are the {'latest' if table.shows_latest() else 'first'} {len(rows)}"
    if state:
        note += f" ({state})"
    head = "".join(f"<th>{html.escape(name)}</th>" for name in names)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    lines = [" | ".join("NULL" if value is None else value for value in row) for row in [list[str | None](names), *rows]]
    return {
        # The classes keep MathJax from taking the text between two dollar signs for a formula.
        "text/html": f'<div class="tex2jax_ignore mathjax_ignore"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        f"<p>{note}</p></div>",
        "text/plain": "\n".join([*lines, note]),
    }


def cell(value: str | None) -> str:
    return "<td><i>NULL</i></td>" if value is None else f'<td style="white-space: pre-wrap">{html.escape(value)}</td>'


def shortened(value: str) -> str:
    return value if len(value) <= LONGEST_VALUE else value[:LONGEST_VALUE] + "..."
