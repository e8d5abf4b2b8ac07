"""Causes that show once a model runs, here, on a remote server or in a log."""

from .cause import Cause

USE_A_MULTILINGUAL_MODEL = (
    "Use a multilingual model, such as the embedder `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`."
)
CAUSES = {
    "port-in-use": Cause(
        "error",
        "The server could not start, as another program is listening on its port.",
        "Use or stop that program, or choose another `--port`.",
    ),
    "gpu-device-lost": Cause(
        "error",
        "The driver reset the GPU, or lost it, while the model was running.",
        "Load the model again. If it recurs, update the driver, and check power and cooling. With an AMD card on "
        "Linux, you can also raise the kernel's `amdgpu.lockup_timeout`.",
    ),
    "backend-op-unsupported": Cause(
        "error",
        "The GPU backend cannot run one of this model's operations or types.",
        "Use `--kv-type f16` or a Q4_0 or Q8_0 file, or load with `--gpu cpu`.",
    ),
    "compute-failed": Cause(
        "error",
        "A computation failed on the GPU, which points to a fault in the driver, the engine or the card.",
        "Update the GPU's driver, or load with `--gpu cpu`.",
    ),
    "not-a-number": Cause(
        "error",
        "The model computed NaN or infinity: its weights are damaged, or its numbers overflowed.",
        "Download or convert it again, or use its BF16, F32 or Q8_0 file.",
        scope="request",
    ),
    "saved-state-unusable": Cause(
        "error",
        "A saved session was made with another model, cache type or engine version, or is larger than the context.",
        "Delete it, or load the model as it was when the session was saved.",
    ),
    "client-timed-out": Cause(
        "warning",
        "A request timed out or ended after a round number of seconds: the client or its proxy probably gave up.",
        "Raise that timeout, or stream the answer.",
    ),
    "reload-on-option-change": Cause(
        "warning",
        "A model was loaded again because an option changed.",
        "Have all clients send the same options.",
    ),
    "parallel-unsupported": Cause(
        "warning",
        "The server answers one request at a time for this architecture.",
        "Use another model, or a server that batches it.",
    ),
    "queue-full": Cause(
        "error", "The request queue is full.", "Send fewer requests at once (`model.map` paces itself).", retryable=True
    ),
    "context-overflow": Cause(
        "error",
        "The prompt does not fit in the context.",
        "Shorten it, or load with a larger `--ctx`.",
        scope="request",
    ),
    "segments-ignored": Cause(
        "warning",
        "The engine cannot tell this BERT reranker where the query ends, so its scores may be far from the original's.",
        "Load the model's safetensors repository instead: its conversion keeps that boundary.",
    ),
    "text-unreadable": Cause(
        "error",
        "The model does not know the script of a text, so its vector would say nothing of it.",
        f"{USE_A_MULTILINGUAL_MODEL} To go on regardless, pass `allow_unknown=True`.",
    ),
    "double-bos": Cause(
        "warning",
        "The prompt starts with two BOS tokens, which worsens answers.",
        "Remove the BOS token from the prompt or the template.",
    ),
    "chat-template-failed": Cause(
        "error",
        "The model's chat template refused these messages.",
        "Check that the roles alternate, or use `model.complete`.",
        scope="request",
    ),
    "worker-crashed": Cause(
        "error",
        "The model's worker process died. Your variables are safe.",
        "Run the cell again: a new worker starts. If it recurs, run `%llm_doctor`.",
        retryable=True,
    ),
    "worker-unresponsive": Cause(
        "error", "The model's worker does not answer.", "Run `jupyter llm stop NAME` and load again."
    ),
    "worker-incompatible": Cause(
        "warning",
        "A running worker belongs to another version of jupyter-llm.",
        "Run `jupyter llm stop NAME` if nobody needs it.",
    ),
    "worker-restarted": Cause("info", "The model's worker had gone, so it was loaded again.", ""),
    "replica-lost": Cause(
        "warning",
        "One of the model's copies or servers is out of use, and the others do its work.",
        "It is tried again whenever the others are busy. If it stays away, remove the cause above.",
    ),
    "worker-retired": Cause("info", "An idle model was unloaded to make room.", "It reloads at next use."),
    "model-unloaded": Cause(
        "error",
        "The model was unloaded while this was running.",
        "Run it again to load the model. A map keeps its finished rows, and continues from there.",
    ),
    "model-changed": Cause(
        "error",
        "The model's file was replaced while this was running, so the rest would have come from another model.",
        "Run it again to use the new model throughout.",
    ),
    "history-trimmed": Cause(
        "warning",
        "Old turns were left out to fit the context.",
        "Start afresh with `--new`, or load with a larger `--ctx`.",
    ),
    "max-tokens-reached": Cause("warning", "The answer was cut at `max_tokens`.", "Raise `--max-tokens`."),
    "constraint-unsupported": Cause(
        "error",
        "The schema or pattern cannot be enforced.",
        "Remove the feature named in the evidence, and check it afterwards.",
    ),
    "constraint-failed": Cause(
        "error",
        "The answer could not be kept within its constraint.",
        "Simplify the schema or pattern.",
        scope="request",
    ),
    "answer-incomplete": Cause(
        "error",
        "The answer was cut short, so it has no value.",
        "Raise `max_tokens` or `ctx`, or bound the schema's strings, numbers and lists.",
        scope="request",
    ),
    "labels-unlikely": Cause(
        "warning",
        "The model was not told the labels, and gave them under 1% of its probability, so its choice is a guess.",
        "Let the model see the labels: leave out `describe=False`.",
    ),
    "labels-one-sided": Cause(
        "warning",
        "One label took nearly every row.",
        "If the data is not that one-sided, give `examples`, or use a larger model. Check with `evaluate`.",
    ),
    "labels-calibrated": Cause(
        "info",
        "The labels were calibrated over this table, which assumes that they are about equally common in it.",
        "If some are rare, they will be given too often: use `examples` instead.",
    ),
    "helper-used": Cause(
        "info", "A helper labelled the rows that it was sure of.", "`details=True` says who answered each row."
    ),
    "helper-unused": Cause(
        "warning",
        "The helper saved nothing, so the main model answered every row.",
        "Try another helper, or a lower `agreement`. A table of under a few hundred rows is too small to gain.",
    ),
    "judge-unused": Cause(
        "warning",
        "The judge could not tell sure matches from sure mismatches, so its verdicts were not used.",
        "Use a larger model as the `judge`, or leave it out.",
    ),
    "input-truncated": Cause(
        "warning",
        "The longest field was cut to fit the context, so the model did not see its end.",
        "Load with a larger `--ctx`.",
    ),
    "encoding-guessed": Cause(
        "warning", "A file is not UTF-8, so its encoding was guessed.", "If that looks wrong, name its `encoding`."
    ),
    "pages-without-text": Cause(
        "warning", "Some pages of a PDF have no text.", "If they are scans, run the file through OCR first."
    ),
    "files-skipped": Cause(
        "warning", "Some files could not be read.", "If you need them, save them as text or as PDFs with text."
    ),
    "template-text": Cause("warning", "A part of the template may not mean what it seems to.", "Write `{{column}}`."),
    "not-stored": Cause(
        "error",
        "The checkpoint has no result for this request, and only stored results may be used.",
        "Undo any change to the prompt, its options or its data. To compute it, run with the model and the same "
        "`checkpoint`, and without `replay_only` (`JUPYTER_LLM_REPLAY_ONLY`).",
    ),
    "rows-left-out": Cause("info", "Some rows were left out of the evaluation.", ""),
    "answer-replayed": Cause(
        "info", "The answer was replayed from a checkpoint.", "To compute it again, pass `refresh` or `--refresh`."
    ),
    "prompt-slow": Cause(
        "info", "Reading the prompt took a while.", "Load with `--prompt-cache 2GiB` to keep long prompts on disk."
    ),
    "load-slow": Cause("info", "A log shows long loads.", "Keep the model on a fast local disk, and keep it loaded."),
    "answer-slow": Cause("info", "A log shows very slow answers.", "Use a smaller model, or put it on a GPU."),
    "prompt-cache-unused": Cause("warning", "The prompt could not be kept on disk.", "Give `prompt_cache` more room."),
    "tool-format-fallback": Cause(
        "info",
        "The model's template has no syntax for tools that can be used, so they were described in a common one.",
        "For reliable calls, use a model that was trained on tools.",
    ),
    "tool-call-malformed": Cause(
        "error",
        "The model wrote a tool call that could not be run, and no answer.",
        "Ask again, perhaps with a lower temperature.",
    ),
    "tool-call-repeated": Cause(
        "warning",
        "The model kept making the same call, so it was made to answer from the results that it had.",
        "Check the answer. A larger model repeats itself less.",
    ),
    "tool-limit-reached": Cause(
        "warning", "The model used up its tool calls, and had to answer without more.", "Ask for less at once."
    ),
    # Remote servers
    "remote-unreachable": Cause(
        "error",
        "The server cannot be reached.",
        "Check the address, and that it is an OpenAI-compatible server.",
        retryable=True,
    ),
    "remote-refused": Cause("error", "The server refused the request.", "See its message, and its documentation."),
    "remote-failed": Cause(
        "error", "The server failed while it answered.", "Try again, or see the server's log.", retryable=True
    ),
    "answer-declined": Cause(
        "error",
        "The server's filter, or its model, declined to answer.",
        "Reword the prompt, or use another model.",
        scope="request",
    ),
    "remote-unencrypted": Cause(
        "warning", "The key and your prompts cross the network unencrypted.", "Use https, or an SSH tunnel."
    ),
    # Logs
    "log-unexplained": Cause(
        "error",
        "The log shows a failure whose cause is not one that the doctor knows.",
        "Run `%llm_doctor`, and report this with its output.",
    ),
    "log-errors-survived": Cause(
        "info",
        "These lines sound like errors, but the engine carried on.",
        "If it does what you need, nothing is to be done.",
    ),
    "log-cut": Cause(
        "info",
        "A pager cut lines of the log short.",
        "Save the whole log: `journalctl -u ollama --no-pager > ollama.log`.",
    ),
}
