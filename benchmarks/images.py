"""The time to the first token about an image, against llama-server on the same files and the same tiles."""

import argparse
import contextlib
import statistics
from collections import defaultdict

from matplotlib.figure import Figure

import jupyter_llm as llm
from benchmarks.contenders import LlamaServer, interleaved, ratio, timed
from jupyter_llm.core.options import CPU_IMAGE_TOKENS
from jupyter_llm.files.resolve import resolve
from jupyter_llm.prompts.media.reading import read_image

QUESTIONS = {"A new figure": "What is the title?", "A second question about it": "How many bars are there?"}


def said(question, number):
    figure = Figure()
    axes = figure.subplots()
    axes.bar(["a", "b", "c"], [1, 2, 3 + number])
    image = {"type": "image_url", "image_url": {"url": read_image(figure).data_url}}
    return [{"role": "user", "content": [image, {"type": "text", "text": question}]}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct:Q8_0")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    source, seconds = resolve(arguments.model), defaultdict(list)
    with contextlib.ExitStack() as stack:
        model = llm.load(source.path, gpu="cpu", threads=arguments.threads)
        stack.callback(model.unload)
        flags = ["--mmproj", str(source.projector), "--image-max-tokens", str(CPU_IMAGE_TOKENS)]
        server = LlamaServer(stack, source.path, arguments.threads, arguments.llama_server, "", flags)

        def ours(messages):
            return model.chat(messages, max_tokens=1).usage.prompt_tokens

        def peer(messages):
            return server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1})["usage"][
                "prompt_tokens"
            ]

        for number in range(arguments.rounds):
            sizes = set()
            for contender in interleaved([ours, peer], number):
                for work, question in QUESTIONS.items():
                    taken, tokens = timed(contender, said(question, number))
                    seconds[work, contender].append(taken)
                sizes.add(tokens)
            assert len(sizes) == 1, f"the prompts differ in length: {sizes}"
    print(f"Prompts of {tokens} tokens.")
    for work in QUESTIONS:
        times = [f"{statistics.median(seconds[work, contender]):.2f} s" for contender in (ours, peer)]
        print(f"| {work} | {' | '.join(times)} | {ratio(seconds[work, ours], seconds[work, peer])} |")


if __name__ == "__main__":
    main()
