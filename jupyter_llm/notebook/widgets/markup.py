"""What the browser must do for a widget by itself, as the kernel is busy or gone. None of it needs our extension."""

from __future__ import annotations

import html

from ...views.blocks import SEVERITY_COLOURS, Code, escape

_SILENT_SECONDS = 10  # several polls, even if one waits for a worker that does not answer
# Our JupyterLab extension defines these variables, so they are values of `display` for with and without it.
WITH_EXTENSION = "var(--jp-llm-shown,none)"
WITHOUT_EXTENSION = "var(--jp-llm-hidden,inline)"

# ipywidgets marks the views whose kernel it knows to have gone. An animation's delay catches any other silence.
PANEL_STYLE = """<style>
.jp-llm-panel {position: relative}
.jp-llm-panel .jupyter-widgets-disconnected::before, .jp-llm-panel.jupyter-widgets-disconnected::before {display: none}
.jp-llm-panel .jp-llm-veil-holder, .jp-llm-veil-holder .widget-html-content {position: static}
.jp-llm-veil {visibility: hidden; position: absolute; inset: 0; z-index: 3; display: flex; align-items: center;
  justify-content: center; background: #8884; backdrop-filter: grayscale(1) blur(1.5px)}
.jp-llm-veil div {margin: 1em; padding: .5em 1em; line-height: 1.5; border-radius: 3px;
  background: #ffd98a; color: #000}
.jupyter-widgets-disconnected .jp-llm-veil {visibility: visible}
@keyframes jp-llm-silent {from, to {visibility: visible}}
</style>"""

# JupyterLab ignores an output's plain text if it has a widget, even one that is gone. It then puts an error in its
# place, in a node of the class jupyter-widgets.
_STAND_IN_STYLE = """<style>
.jp-OutputArea-child:has(> .jupyter-widgets):has(+ * .jp-llm-stand-in) {display: none}
.jp-OutputArea-child:not(:has(> .jupyter-widgets)) + .jp-OutputArea-child:has(.jp-llm-stand-in) {display: none}
.jp-OutputArea-child:has(> .jupyter-widgets) + * .jp-llm-stand-in {display: block !important}
</style>"""


def veil(heartbeat: float | None = None) -> str:
    """It covers a panel whose kernel has gone. Each `heartbeat` makes a new element, whose delay starts anew."""
    timer = ""
    if heartbeat is not None:
        timer = f' data-heartbeat="{heartbeat}" style="animation:jp-llm-silent 1s {_SILENT_SECONDS}s forwards"'
    message = "<b>Not live:</b> the kernel is not answering. If it was restarted, run this cell again."
    return f'<div class="jp-llm-veil"{timer}><div role="status">{message}</div></div>'


def stand_in(text: str) -> str:
    """For the output after a widget. It is unseen while the widget shows."""
    return f'{_STAND_IN_STYLE}<div class="jp-llm-stand-in" style="display:none">{Code(text).html()}</div>'


def busy_notice(advice: str, advice_with_extension: str | None = None) -> str:
    said = escape(advice)
    if advice_with_extension:
        said = (
            f'<span style="display:{WITHOUT_EXTENSION}">{said}</span>'
            f'<span style="display:{WITH_EXTENSION}">{escape(advice_with_extension)}</span>'
        )
    colour = SEVERITY_COLOURS["warning"]
    style = f"border-left:3px solid {colour};background:{colour}14;padding:5px 10px;margin:4px 0;line-height:1.5"
    return f'<div role="status" style="{style}">A cell is running, so the kernel cannot hear clicks here. {said}</div>'


def server_unload_button(name: str, pid: int) -> str:
    """Our extension takes its click to the Jupyter server, which no cell holds up."""
    return (
        f'<button class="jupyter-button jp-llm-unload" data-name="{html.escape(name)}" data-pid="{pid}" '
        f'title="Unload it for every notebook" style="display:{WITH_EXTENSION};width:6em;margin:2px">Unload</button>'
    )
