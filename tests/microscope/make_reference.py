"""Writes reference.json. Run by hand, where transformers and sentence-transformers are installed."""

import json
from pathlib import Path

import sentence_transformers
import torch
import transformers

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["The quick brown fox jumps over the lazy dog.", "def f(x):\n    return x**2  # naïve 日本語 🙂 1234"]

tokenizer = transformers.AutoTokenizer.from_pretrained(REPO)
model = transformers.AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32)
encoder = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
cases = []
for text in TEXTS:
    ids = tokenizer(text).input_ids
    logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
    )
    cases.append(
        {
            "text": text,
            "ids": ids,
            "chat_ids": tokenizer(chat).input_ids,
            "logprobs": [round(logprobs[n, token].item(), 4) for n, token in enumerate(ids[1:])],
            "next": logprobs[-1].argmax().item(),
            "embedding": [round(value, 4) for value in encoder.encode(text).tolist()],
        }
    )
made_with = {package.__name__: package.__version__ for package in (transformers, sentence_transformers)}
Path(__file__).with_name("reference.json").write_text(json.dumps({"made_with": made_with, "cases": cases}) + "\n")
