"""Reading the report's page and figures."""

import io
from html.parser import HTMLParser

from matplotlib.text import Text


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.pieces, self.rows = [], [], []
        self._in_cell = False
        self.feed(source)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._in_cell = tag in ("td", "th")
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self._in_cell = False

    def handle_data(self, data):
        self.pieces.append(data)
        if self._in_cell:
            self.rows[-1].append(data)

    def row(self, start):
        return next(cells for name, *cells in self.rows if name.startswith(start))


def texts(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [each.get_text() for each in figure.findobj(Text) if each.get_visible()]
