"""Embedding, against sentence-transformers in a Python of its own."""

import json
import statistics
import subprocess
from collections import defaultdict
from pydoc_data.topics import topics

import jupyter_llm as llm
from benchmarks.contenders import interleaved, ratio, timed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZES = (8, 32)
PEER = f"""
import json, sys, time
from sentence_transformers import SentenceTransformer
model = SentenceTransformer({MODEL!r}, device="cpu")
for line in sys.stdin:
    texts, batch_size = json.loads(line)
    started = time.perf_counter()
    model.encode(texts, batch_size=batch_size)
    print(time.perf_counter() - started, flush=True)
"""
SIZES = {"512 short texts": (512, 6, 20), "64 long texts": (64, 80, 130)}  # how many, and their least and most words


def texts_of(number, many, least, most):
    words = [word for word in " ".join(topics.values()).split() if word.isalpha()]
    return [f"{number} " + " ".join(words[50 * n :][: least + 7 * n % (most - least)]) for n in range(many)]


def print_embedding(_path, arguments):
    if not arguments.sentence_transformers:
        return
    model = llm.load(MODEL, gpu="cpu")
    command = [arguments.sentence_transformers, "-c", PEER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def seconds(texts, batch_size):
            if not batch_size:
                return timed(model.embed, texts)[0]
            print(json.dumps([texts, batch_size]), file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        seconds(["Warm up."] * 64, 32)
        for title, size in SIZES.items():
            rates = defaultdict(list)
            for number in range(arguments.rounds):
                for batch_size in interleaved([None, *BATCH_SIZES], number):
                    rates[batch_size].append(size[0] / seconds(texts_of(number, *size), batch_size))
            ours = rates.pop(None)
            best = max(rates.values(), key=statistics.median)
            print(f"\n{title}: {statistics.median(ours):.0f} a second, against {statistics.median(best):.0f}")
            print(f"  {ratio(ours, best)}")
    model.unload()
