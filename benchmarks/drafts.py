"""A large model with a small one as its draft, against itself alone and against llama-server with the same pair."""

import argparse
import contextlib
import logging
import statistics
from collections import defaultdict

import jupyter_llm as llm
from benchmarks.contenders import LlamaServer, interleaved, ratio, timed
from jupyter_llm.core.options import DEFAULT_MODEL

PERSON = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("name", "born", "country", "known_for", "biography")},
    "required": ["name", "born", "country", "known_for", "biography"],
    "additionalProperties": False,
}
WORK = {
    "Prose": ("Explain at length {}.", ["why the sky is blue", "how bread rises", "what causes tides"], {}),
    "Code": ("Write a Python function that {}.", ["merges sorted lists", "finds primes", "counts words"], {}),
    "JSON": ("Describe {} in JSON.", ["Marie Curie", "Isaac Newton", "Ada Lovelace"], {"schema": PERSON}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M")
    parser.add_argument("--draft", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=64)
    arguments = parser.parse_args()
    logging.getLogger("jupyter_llm").setLevel(logging.ERROR)
    path, draft = (llm.inspect(name).parts[0] for name in (arguments.model, arguments.draft))
    with contextlib.ExitStack() as stack:

        def ours(its_draft):
            model = llm.SessionManager().load(path, gpu="cpu", draft=its_draft)
            stack.callback(model.unload)
            options = {"temperature": 0, "max_tokens": arguments.tokens}
            return lambda chat, constraint: model.chat(chat, **options, **constraint).usage.completion_tokens

        flags = ["-np", "1", "-md", str(draft), "--spec-type", "draft-simple", "--spec-draft-n-max", "3"]
        server = LlamaServer(stack, path, 2, arguments.llama_server, "", flags)
        runs = {"drafted": ours(draft), "alone": ours(False)}
        runs["peer"] = lambda chat, constraint: server.ask(chat, arguments.tokens, constraint)[1]
        print(
            "| Tokens/s | With the draft | Without | Ratio | llama-server with it | Ratio |\n|---|---|---|---|---|---|"
        )
        for title, (template, subjects, constraint) in WORK.items():
            rates = defaultdict(list)
            for number in range(arguments.rounds):
                chat = [{"role": "user", "content": template.format(subjects[number % len(subjects)])}]
                for name in interleaved(runs, number):
                    seconds, tokens = timed(runs[name], chat, constraint)
                    rates[name].append(tokens / seconds)
            drafted = rates["drafted"]
            others = [
                f"{statistics.median(rates[name]):.1f} | {ratio(drafted, rates[name])}" for name in ("alone", "peer")
            ]
            print(f"| {title} | {statistics.median(drafted):.1f} | {' | '.join(others)} |", flush=True)


if __name__ == "__main__":
    main()
