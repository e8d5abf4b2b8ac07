"""Writes reference.md and findings.md from the declarations in the code."""

import inspect
import re
from pathlib import Path

import jupyter_llm as llm
from jupyter_llm import cli
from jupyter_llm.core import options
from jupyter_llm.core.causes import CAUSES
from jupyter_llm.core.findings import SEVERITIES
from jupyter_llm.notebook.magics.arguments import PARSERS

NOTICE = "<!-- Written by docs/generate.py. -->"
_ANSWER = {name: option for name, option in options.ROW.items() if name in options.MAP}
GROUPS = {
    "load options": options.LOAD,
    "answer options": _ANSWER,
    "chat options": {name: option for name, option in options.CHAT.items() if name not in _ANSWER},
    "map options": {name: option for name, option in options.MAP.items() if name not in options.CHAT},
}
SHARED = {name: option for group in GROUPS.values() for name, option in group.items()}
OTHERWISE_IN_PYTHON = ("stop", "choices", "files", "images", "examples")
CLASSES = {"model": llm.Model, "reply": llm.Reply, "conversation": llm.Conversation, "manager": llm.SessionManager}
ALIASES = {"SourceName": "str | os.PathLike[str]", "Prompt": "str | Sequence[Mapping[str, Any]]"}


def taking(names, spell):
    """The shared options among these: whole groups, groups but for a few, and single ones."""
    parts = []
    for title, group in GROUPS.items():
        lacking = [spell(name) for name in group if name not in names]
        link = f"the [{title}](#{title.replace(' ', '-')})"
        if len(lacking) < len(group) / 2:
            parts.append(f"{link} (without {', '.join(lacking)})" if lacking else link)
        elif len(lacking) < len(group):
            parts.append(", ".join(spell(name) for name in group if name in names))
    return f" It takes {', and '.join(parts)}." if parts else ""


def described(rows):
    return "\n".join(f"- {name}: {' '.join(text.split())}" for name, text in rows)


def command(parser):
    actions = [action for action in parser._actions if action.dest != "help"]
    own = [a for a in actions if a.dest not in SHARED or a.help.replace("%%", "%") not in wordings(SHARED[a.dest])]
    shared = {action.dest for action in actions} & SHARED.keys()
    rows = [
        (
            f"`{' '.join([', '.join(action.option_strings), action.metavar or '']).strip()}`",
            action.help.replace("%%", "%"),
        )
        for action in own
    ]
    lead = " ".join(parser.description.split()) + taking(shared, lambda name: f"`{SHARED[name].flag}`")
    return [f"### `{parser.prog}`", lead, described(rows)]


def wordings(option):
    return option.help, option.python_help


def sections(member):
    """A docstring's summary, and its sections by their titles."""
    summary, *rest = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.getdoc(member))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def signature(name, function, shared):
    found = inspect.signature(function)
    parameters = [p for p in found.parameters.values() if p.name not in ("self", *shared)]
    if shared:
        parameters.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    line = str(found.replace(parameters=parameters)).replace("'", "")
    for alias, meaning in ALIASES.items():
        line = re.sub(rf"\b{alias}\b", meaning, line)
    if len(name + line) <= 100:
        return name + line
    listed, _, result = line[1:].rpartition(") -> ")
    each = re.split(r", (?=\w+: |\*\*|[*/](?:,|$))", listed)
    return "\n".join([f"{name}(", *(f"    {parameter}," for parameter in each), f") -> {result}"])


def call(name, function):
    summary, parts = sections(function)
    meanings = dict(re.findall(r"^(\w+)\n((?:    .*\n?)+)", parts.get("Parameters", ""), re.MULTILINE))
    parameters = inspect.signature(function).parameters.values()
    shared = {each.name for each in parameters if each.name in SHARED and each.kind is each.KEYWORD_ONLY}
    if name == "llm.connect":  # its `name` and `parallel` are not a load's
        shared = set()
    own = {
        name: text
        for name, text in meanings.items()
        if name not in shared or text.strip() not in wordings(SHARED[name])
    }
    return [
        f"#### `{name}`",
        f"```python\n{signature(name, function, shared)}\n```",
        summary + taking(shared, lambda name: f"`{name}`"),
        described((f"`{name}`", text) for name, text in own.items()),
        f"Returns: {parts['Returns']}" if "Returns" in parts else "",
        f"```pycon\n{parts['Examples']}\n```" if "Examples" in parts else "",
    ]


def members(kind, instance):
    public = {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}
    attributes = [
        (f"`{name}`", inspect.getdoc(member)) for name, member in public.items() if isinstance(member, property)
    ]
    if attributes:
        yield described(attributes)
    for name, member in public.items():
        if not isinstance(member, property):
            yield from call(f"{instance}.{name}", member)


def flag_of(option):
    return f"`{option.flag}{f', --no-{option.name}' * option.negatable}{f' {option.metavar}'.rstrip()}`"


def meaning_of(option):
    if option.name in OTHERWISE_IN_PYTHON:
        return f"{option.help} In Python, `{option.name}`: {option.python_help}"
    return option.help


def reference():
    parts = [
        "# Reference",
        NOTICE,
        "This is the public interface; the package's submodules are not part of it.",
        "A flag is its Python keyword with hyphens: `--max-tokens` is `max_tokens=`. The options that several "
        "calls share come first, and `llm.load?` or Tab shows their types.",
    ]
    for title, group in GROUPS.items():
        rows = [(flag_of(option), meaning_of(option)) for option in group.values()]
        parts += [f"## {title.capitalize()}", described(rows)]
    parts += [
        "## Magics",
        "`%config LLMMagics` sets `default_model`, `checkpoint`, `replay_only`, and the magics' defaults in "
        "`load_options` and `chat_options`.",
    ]
    parts += [part for build in PARSERS.values() for part in command(build())]
    public = {name: getattr(llm, name) for name in llm.__all__}
    parts += [
        "## Python",
        "The examples assume `import jupyter_llm as llm`, and that `model` is the quick start's. A keyword that is "
        "`None` has its default.",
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
    lead = (
        "A finding has an `id`, a `severity`, a `summary`, `evidence` and a `fix`. These are the ids, with their "
        "usual cause and fix."
    )
    parts = ["# Findings", NOTICE, lead]
    for severity in SEVERITIES:
        rows = [(f"`{name}`", f"{c.summary} {c.fix}") for name, c in CAUSES.items() if c.severity == severity]
        parts += [f"## Usually `{severity}`", described(rows)]
    return parts


def pages():
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join(filter(None, page())) + "\n"
        for page in (reference, findings)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
