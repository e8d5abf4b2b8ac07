"""Writes reference.md and findings.md from the declarations in the code."""

import inspect
import re
from pathlib import Path

import jupyter_llm as llm
from jupyter_llm import cli
from jupyter_llm.core import options
from jupyter_llm.core.causes import CAUSES
from jupyter_llm.notebook.magics.arguments import PARSERS

NOTICE = "<!-- Written by docs/generate.py. -->"
GROUPS = {"load options": options.LOAD, "answer options": {n: o for n, o in options.ROW.items() if n in options.MAP}}


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def command(parser):
    actions = [action for action in parser._actions if action.dest != "help"]
    shared = {title: group for title, group in GROUPS.items() if group.keys() <= {action.dest for action in actions}}
    rows = [
        (
            f"`{' '.join([', '.join(action.option_strings), action.metavar or '']).strip()}`",
            action.help.replace("%%", "%"),
        )
        for action in actions
        if not any(action.dest in group for group in shared.values())
    ]
    links = " and ".join(f"[{title}](#{title.replace(' ', '-')})" for title in shared)
    return [
        f"### `{parser.prog}`",
        " ".join(parser.description.split()) + (f" It takes the {links}." if links else ""),
        table(["Argument", "Meaning"], rows) if rows else "",
    ]


def summary(member):
    """A docstring as far as its list of parameters."""
    return re.split(r"\n\n(?:Parameters|Examples)\n-", inspect.getdoc(member))[0]


def call(name, function):
    parameters = [
        p.replace(annotation=p.empty, default=p.empty if p.kind is p.KEYWORD_ONLY and p.default is None else p.default)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`", summary(function)


def members(kind):
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_"):
            yield (f"`{name}`", inspect.getdoc(member)) if isinstance(member, property) else call(name, member)


def reference():
    parts = [
        "# Reference",
        NOTICE,
        "This is the public interface; the package's submodules are not part of it.",
        "A flag is its Python keyword with hyphens: `--max-tokens` is `max_tokens=`.",
    ]
    for title, group in GROUPS.items():
        rows = [
            (f"`{o.flag}{f', --no-{o.name}' * o.negatable}{f' {o.metavar}'.rstrip()}`", o.help) for o in group.values()
        ]
        parts += [f"## {title.capitalize()}", table(["Option", "Meaning"], rows)]
    parts += [
        "## Magics",
        "`%config LLMMagics` sets `default_model`, the notebook's `checkpoint`, and defaults in `load_options` and "
        "`chat_options`.",
    ]
    parts += [part for build in PARSERS.values() for part in command(build())]
    public = {name: getattr(llm, name) for name in llm.__all__}
    parts += [
        "## Python",
        "Every keyword after a `*` may be left out. `llm.load?` and `help(model.map)` describe each, with an example.",
        table(["Function", "Meaning"], [call(f"llm.{n}", f) for n, f in public.items() if inspect.isfunction(f)]),
    ]
    for kind in (llm.Model, llm.Reply, llm.Conversation, llm.SessionManager):
        parts += [f"### `{kind.__name__}`", inspect.getdoc(kind), table(["Member", "Meaning"], members(kind))]
    parts += [
        "## Command line",
        "`jupyter llm --version` prints the version. The exit status is 1 after a failure, and 2 after a mistake in "
        "the arguments.",
    ]
    parts += [part for parser, _ in cli.commands().values() for part in command(parser)]
    return parts


def findings():
    rows = [(f"`{name}`", *cause) for name, cause in CAUSES.items()]
    lead = (
        "A finding has an `id`, a `severity`, a `summary`, `evidence` and a `fix`. These are the ids, with their "
        "usual wording."
    )
    return ["# Findings", NOTICE, lead, table(["Id", "Severity", "Cause", "Fix"], rows)]


def pages():
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join(filter(None, page())) + "\n"
        for page in (reference, findings)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
