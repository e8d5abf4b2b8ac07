"""How often the plain call gives the right label, and what a helper saves. `--data` is the folder of `tasks.py`."""

import argparse
import logging
import time

import jupyter_llm as llm
from benchmarks.tasks import banking, tasks

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
BROAD_TOPICS = ["card", "transfer", "top up", "cash withdrawal", "currency exchange", "identity"]


def accuracy(model, task, rows, **options):
    return (model.map(task.template, rows, choices=task.labels, **options) == rows.label).mean()


def of_chat_model(model, arguments):
    print("| Task | Rows | Plain call | Its worst label | `describe=False` |\n|---|---|---|---|---|")
    for name, task in tasks(arguments.data, arguments.rows).items():
        right = model.map(task.template, task.rows, choices=task.labels) == task.rows.label
        bare = "" if arguments.plain_only else f"{accuracy(model, task, task.rows, describe=False):.2f}"
        worst = right.groupby(task.rows.label).mean().min()
        print(f"| {name} | {len(right)} | {right.mean():.2f} | {worst:.2f} | {bare} |", flush=True)


def of_embedder(embedder, arguments):
    every = tasks(arguments.data, 120)
    messages = banking(arguments.data).rename(columns={"category": "label"})
    tables = {name: every[name].rows for name in ("bank topics", "article topics")} | {"all of banking77": messages}
    print("| Task | 3 examples a label | 10 |\n|---|---|---|")
    for name, table in tables.items():
        means = [sum(few_shot(embedder, table, size, seed) for seed in range(3)) / 3 for size in (3, 10)]
        print(f"| {name} | {means[0]:.2f} | {means[1]:.2f} |", flush=True)


def few_shot(embedder, table, size, seed):
    examples = table.groupby("label").sample(size, random_state=seed)
    rest = table.drop(examples.index)
    solved = examples.rename(columns={"label": "answer"})
    return (embedder.map("{{text}}", rest, choices=set(table.label), examples=solved) == rest.label).mean()


def of_helper(model, arguments):
    table = banking(arguments.data).sample(2000, random_state=0)
    helper = llm.load(EMBEDDER)
    results = []
    for options in ({"helper": helper, "agreement": 0.9, "details": True}, {}):
        started = time.perf_counter()
        results.append(model.map("What is this message about? {{text}}", table, choices=BROAD_TOPICS, **options))
        print(f"{'With' if options else 'Without'} the helper: {time.perf_counter() - started:.0f} s", flush=True)
    helped, alone = results
    print(f"The helper answered {(helped.answered_by == 'helper').sum()} rows")
    print(f"Agreement: {(helped.answer == alone).mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["chat", "embedder", "helper"])
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0")
    parser.add_argument("--rows", type=int, default=50, help="of each label")
    parser.add_argument("--plain-only", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("jupyter_llm").setLevel(logging.ERROR)
    model = llm.load(EMBEDDER if arguments.what == "embedder" else arguments.model)
    {"chat": of_chat_model, "embedder": of_embedder, "helper": of_helper}[arguments.what](model, arguments)
    model.unload()


if __name__ == "__main__":
    main()
