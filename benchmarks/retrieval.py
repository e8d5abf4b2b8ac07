"""How well and how fast `search` and `match` find things. `--data` holds `xquad/` and `abt-buy/`."""

import argparse
import json
import logging
import random
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import jupyter_llm as llm
from jupyter_llm.retrieval.index_file import Passage
from jupyter_llm.retrieval.ranking import Ranking

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODES = ("hybrid", "keyword", "meaning")


def xquad(folder, language):
    """Its paragraphs, and each question with the number of its paragraph."""
    articles = json.loads((folder / f"xquad/xquad.{language}.json").read_text("utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    questions = [(each["question"], number) for number, paragraph in enumerate(paragraphs) for each in paragraph["qas"]]
    return [paragraph["context"] for paragraph in paragraphs], questions


def searching(arguments):
    print("| Model | Paragraphs | Questions | Hybrid | Keyword | Meaning |\n|---|---|---|---|---|---|")
    multilingual = [(MULTILINGUAL, *pair) for pair in [("en", "en"), ("de", "de"), ("zh", "zh"), ("en", "de")]]
    for name, written, asked in [(ENGLISH, "en", "en"), ("intfloat/e5-small-v2", "en", "en"), *multilingual]:
        index = llm.load(name).index(dict(enumerate(xquad(arguments.data, written)[0])))
        questions = xquad(arguments.data, asked)[1]
        shares = [statistics.mean(is_first(index, *each, mode) for each in questions) for mode in MODES]
        print(f"| {name.partition('/')[2]} | {written} | {asked} | {' | '.join(f'{each:.3f}' for each in shares)} |")


def is_first(index, question, paragraph, mode):
    return any(hit.source == paragraph for hit in index.search(question, k=1, mode=mode))


def searching_many(arguments):
    """The passages are random runs of xquad's words, and their vectors are random."""
    paragraphs, questions = xquad(arguments.data, "en")
    words = " ".join(paragraphs).split()
    starts = random.Random(0).choices(range(len(words) - 130), k=100_000)
    passages = [Passage(" ".join(words[start : start + 130]), start, "") for start in starts]
    vectors = np.random.default_rng(0).standard_normal((len(passages), 384), np.float32)
    started = time.perf_counter()
    ranking = Ranking(passages, vectors, [])
    print(f"Indexing the words: {time.perf_counter() - started:.0f} s")
    times = []
    for question in [*(question for question, _ in questions[::10]), "Nikola Tesla", "in 1973-74"]:
        started = time.perf_counter()
        ranking.by_both(question, vectors[0], 4)
        times.append(1000 * (time.perf_counter() - started))
    print(f"A search: {statistics.median(times):.0f} ms, and at most {max(times):.0f} ms")


def abt_buy(folder):
    abt, buy, pairs = (pd.read_csv(folder / f"abt-buy/{name}.csv", sep="|") for name in ("abt", "buy", "gt"))
    return abt.set_index("id").name, buy.set_index("id").name, pairs.set_index("D1").D2


def matching(arguments):
    abt, buy, partners = abt_buy(arguments.data)
    judge = arguments.judge and llm.load(arguments.judge)
    half_abt, half_buy = (each.sample(frac=0.5, random_state=seed) for seed, each in enumerate([abt, buy]))
    cases = {"All rows": (abt, buy), "Half of the partners": (abt, half_buy), "Half of each": (half_abt, half_buy)}
    print("| Given | Precision | Recall |\n|---|---|---|")
    for name, (left, right) in cases.items():
        found = llm.load(ENGLISH).match(left, right, judge=judge)["match"].dropna()
        correct = (found == partners[found.index]).sum()
        print(f"| {name} | {correct / len(found):.3f} | {correct / partners[left.index].isin(right.index).sum():.3f} |")


def matching_many(arguments):
    """Names of five of Abt-Buy's words, against the same names with one word left out."""
    words = " ".join(abt_buy(arguments.data)[0]).split()
    chance = random.Random(0)
    names = [chance.sample(words, 5) for _ in range(50_000)]
    started = time.perf_counter()
    found = llm.load(ENGLISH).match([" ".join(name) for name in names], [" ".join(name[1:]) for name in names])
    memory = psutil.Process().memory_info().rss / 2**20
    print(f"{time.perf_counter() - started:.0f} s, {memory:.0f} MiB, {(found['match'] == found.index).sum():,} right")


def main():
    works = {work.__name__: work for work in (searching, searching_many, matching, matching_many)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=works)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--judge", help="a model, for `matching`")
    arguments = parser.parse_args()
    logging.getLogger("jupyter_llm").setLevel(logging.ERROR)
    works[arguments.what](arguments)


if __name__ == "__main__":
    main()
