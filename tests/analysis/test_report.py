from html.parser import HTMLParser

from tests.helpers import MARKUP, command, rows_of, triple


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_page_in_which_markup_stays_text(capsys, library, people, tmp_path):
    for store, name in ((library, "small.html"), (people.store, "people.html")):
        assert command(capsys, "report", "--store", store, "--output", tmp_path / name)[0] == 0
    small, full = Page(tmp_path / "small.html"), Page(tmp_path / "people.html")
    assert MARKUP in small.text
    assert "script" not in small.tags
    assert [link[:5] for link in full.links] == ["data:"] * 2
    assert all(
        text in full.text
        for text in ("?x is married to ?y ←", "It can be trusted for", "such cases)", "held-out answers", "encode")
    )
    assert {"circle", "polygon"} <= full.tags
    assert f"published {len(set(map(triple, rows_of(people.store / 'predictions')))):,} triples" in full.text
    assert command(capsys, "report", "--store", library, "--output", tmp_path / "small.html")[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["people.html", "small.html"]
