"""What a notebook shows of a result."""

import itertools

from tamias.table import _notebook


class Display:
    """Takes the place of IPython's handle. It interrupts the cell once it shows a table for which `is_enough` holds."""

    def __init__(self, is_enough=lambda text: False):
        self.shown = []
        self.is_enough = is_enough

    def update(self, data, raw):
        self.shown.append(data)
        if "(running)" in data["text/plain"] and self.is_enough(data["text/plain"]):
            raise KeyboardInterrupt

    display = update


def test_names_and_values_are_escaped(tables):
    display = Display()
    _notebook.follow(tables.execute_sql("SELECT '<script>\"&' AS `<img>`, CAST(NULL AS INT) AS n")._answer, display)
    page = display.shown[-1]["text/html"]
    assert "<th>&lt;img&gt;</th>" in page and ">&lt;script&gt;&quot;&amp;</td><td><i>NULL</i></td>" in page


def test_a_long_result_shows_its_first_rows(tables):
    display = Display()
    _notebook.follow(tables.from_elements([(n,) for n in range(20_000)]).execute()._answer, display)
    lines = display.shown[-1]["text/plain"].splitlines()
    assert lines[1:] == [*map(str, range(100)), "20,000 rows, of which these are the first 100"]


def test_an_endless_result_shows_its_latest_rows_until_it_is_interrupted(tables):
    result = tables.from_iterator(((n,) for n in itertools.count()), "n BIGINT").execute()
    display = Display(lambda text: "latest" in text)
    _notebook.follow(result._answer, display)
    *rows, note = display.shown[-1]["text/plain"].splitlines()[1:]
    count = int(note.split()[0].replace(",", ""))
    assert rows == [str(n) for n in range(count - 100, count)] and note.endswith("(cancelled)")
