from IPython.lib.pretty import pretty

from jupyter_llm.core.findings import finding
from jupyter_llm.protocol.placement import DeviceMemory, Placement
from jupyter_llm.views.blocks import Callout, Table, Title
from jupyter_llm.views.viewable import Listing, View


def test_views_escape_what_files_say():
    hostile = '<img src=x onerror="a()">`<b>`\x1b[2J'
    card = View(
        Title(hostile, hostile),
        Table([hostile], [[hostile]]),
        Callout(finding("not-a-gguf", hostile, hostile, hostile)),
    )
    assert "<img" not in card._repr_html_()
    assert "&lt;img" in card._repr_html_()
    assert "\x1b" not in str(card)


def test_a_terminal_shows_the_view_of_a_dataclass_or_a_list():
    class Titles(Listing):
        def _blocks(self):
            return map(Title, self)

    placement = Placement(0, 3, (DeviceMemory("CPU", 1024),), 512, 1)
    assert pretty(placement) == str(placement)
    assert pretty(Titles(["a", "b"])) == "a\nb"


def test_nothing_in_a_view_can_open_a_formula():
    shown = Title(r"$a$ \(b\) \[c\] \begin{d} C:\models").html()
    assert shown.count("<span>$</span>") == 2
    assert shown.count("<span>\\</span>") == 3
    assert r"C:\models" in shown
