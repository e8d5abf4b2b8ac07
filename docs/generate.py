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
CLASSES = {"model": llm.Model, "reply": llm.Reply, "conversation": llm.Conversation, "manager": llm.SessionManager}
ALIASES = {"SourceName": "str | os.PathLike[str]", "Prompt": "str | Sequence[Mapping[str, Any]]"}


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def taking(groups):
    links = " and ".join(f"[{title}](#{title.replace(' ', '-')})" for title in groups)
    return f" It takes the {links}." if links else ""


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
    return [
        f"### `{parser.prog}`",
        " ".join(parser.description.split()) + taking(shared),
        table(["Argument", "Meaning"], rows) if rows else "",
    ]


def sections(member):
    """A docstring's summary, and its sections by their titles."""
    summary, *rest = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(member))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def signature(name, function):
    found = inspect.signature(function)
    parameters = [p for p in found.parameters.values() if p.name != "self"]
    line = str(found.replace(parameters=parameters)).replace("'", "")
    for alias, meaning in ALIASES.items():
        line = re.sub(rf"\b{alias}\b", meaning, line)
    if len(name + line) <= 100:
        return name + line
    listed, _, result = line[1:].rpartition(") -> ")
    each = re.split(r", (?=\w+: |[*/](?:,|$))", listed)
    return "\n".join([f"{name}(", *(f"    {parameter}," for parameter in each), f") -> {result}"])


def call(name, function):
    summary, parts = sections(function)
    described = dict(re.findall(r"^(\w+)\n((?:    .*\n?)+)", parts.get("Parameters", ""), re.MULTILINE))
    shared = {title: group for title, group in GROUPS.items() if group.keys() <= described.keys()}
    usual = {name: option.python_help or option.help for group in shared.values() for name, option in group.items()}
    rows = [(f"`{name}`", text) for name, text in described.items() if text.strip() != usual.get(name)]
    return [
        f"#### `{name}`",
        f"```python\n{signature(name, function)}\n```",
        summary + taking(shared),
        table(["Parameter", "Meaning"], rows) if rows else "",
        f"Returns: {parts['Returns']}" if "Returns" in parts else "",
        f"```pycon\n{parts['Examples']}\n```" if "Examples" in parts else "",
    ]


def members(kind, instance):
    public = {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}
    attributes = [
        (f"`{name}`", inspect.getdoc(member)) for name, member in public.items() if isinstance(member, property)
    ]
    if attributes:
        yield table(["Attribute", "Meaning"], attributes)
    for name, member in public.items():
        if not isinstance(member, property):
            yield from call(f"{instance}.{name}", member)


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
        "The examples assume `import jupyter_llm as llm`, and that `model` is the quick start's. A keyword that is "
        "`None` has its default. In a notebook, `llm.load?` shows the same text.",
        "### Functions",
    ]
    parts += [part for name, f in public.items() if inspect.isfunction(f) for part in call(f"llm.{name}", f)]
    for instance, kind in CLASSES.items():
        parts += [f"### `{kind.__name__}`", inspect.getdoc(kind), *members(kind, instance)]
    parts += [
        "## Command line",
        "`jupyter llm --version` prints the version. The exit status is 1 after a failure, and 2 after a mistake in "
        "the arguments.",
    ]
    parts += [part for parser, _ in cli.commands().values() for part in command(parser)]
    return parts


def findings():
    rows = [(f"`{name}`", cause.severity, cause.summary, cause.fix) for name, cause in CAUSES.items()]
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
