"""What a reader finds on a page."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows_under(html, heading):
    """The body of each table in that section. A cell's small print follows a bar."""
    section = html.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0].replace("<small", "|<small")
    rows = re.findall(r"<tr.*?</tr>", re.sub(r"<thead>.*?</thead>", "", section, flags=re.S), re.S)
    return [[Page(cell).text.strip("| \n") for cell in re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.S)] for row in rows]
