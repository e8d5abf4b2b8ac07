"""The gist of each kind of failure, for wordings that no other file has. The first that fits a failing line wins."""

from .rule import Role, rules

_NEAR = r"[^\n]{0,80}"
_UNKNOWN = r"unknown|unsupported|unrecogni[sz]ed|not (?:yet )?(?:supported|implemented|recogni[sz]ed)"
_WRONG = r"\binvalid|malformed|unexpected|\bwrong|\bbad\b|must be|is required|\bmissing|to parse|\bparsing"
_TOO_MUCH = r"exceed|too (?:long|large|many|big)|(?:greater|longer|larger) than|overflow"
_TOO_LITTLE = r"out.of|not enough|insufficient|exhausted"
_ABSENT = r"no such file|not (?:be )?found|does(?: not|n't) exist|(?:cannot|can't|could not|couldn't) (?:find|open)"
_BROKEN = r"timeout|timed.out|connection (?:reset|refused|closed)|no such host|unreachable|dial tcp|\bEOF\b"


def _beside(subjects: str, gist: str) -> str:
    """One of these words and the gist on one line, in either order."""
    return "".join(
        f"\n\\b{subject}\\b{_NEAR}(?:{gist})\n(?:{gist}){_NEAR}\\b{subject}\\b\n" for subject in subjects.split()
    )


_GUESSES = {
    "context-overflow": rf"""
        \bcontext\b \W?(?:length|size|window|limit){_NEAR}(?:exceed|too (?:small|long)|overflow|full|reached)
        (?:exceed|too (?:long|large|many)|greater than|longer than){_NEAR}\bcontext\b
        not enough space in the (?:scratch|context's) \bmemory\b
        IndexError: index \d+ is out of bounds for axis 0 with size \d
    """
    + _beside("n_ctx num_ctx prompt tokens", _TOO_MUCH),
    "chat-template-failed": r"""
        \bjinja\b
        \bminja\b
        (?:chat|prompt) \W?\btemplate\b
        (?:apply|parse|render|execute) \btemplate\b
    """,
    "tool-call-malformed": _beside("tool", r"call\w* (?:pars|arguments)|pars\w+ (?=tool)"),
    "constraint-unsupported": r"""
        \bgrammar\b
        \bJSON\b.\bschema\b
        \bresponse_format\b
    """,
    "conversion-unsupported": _beside("convert converting conversion safetensors", f"{_UNKNOWN}|{_WRONG}"),
    "engine-too-old-for-model": rf"""
        \bmodel\b (?:type )?\S{{1,60}}(?: is)? not (?:yet )?supported
        (?:{_UNKNOWN}) (?:model|quantization|tensor|rope|ggml|projector|tokenizer|gating|attention) (?:\w+ )?\btype\b
        (?:{_UNKNOWN}) (?:format|file|GGUF) \bversion\b
        (?:upgrade|update){_NEAR}(?:latest|newer) \bversion\b
    """
    + _beside("architecture arch quantization tokenizer", _UNKNOWN),
    "truncated-file/corrupt": _beside("corrupt corrupted damaged incomplete", "file|model|blob|download")
    + _beside("checksum sha256", r"mismatch|does not match|verification"),
    "not-a-gguf": r"not (?:a |an )?(?:valid )?\bGGUF\b" + _beside("magic", _WRONG),
    "vram-oom-context": rf"""
        (?:GPU|device|CUDA|ROCm|Vulkan|Metal){_NEAR}(?:{_TOO_LITTLE})\W?(?: \w+)? \bmemory\b
        (?:{_TOO_LITTLE}) (?:GPU|device|video) \bmemory\b
    """
    + _beside("VRAM", f"{_TOO_LITTLE}|{_TOO_MUCH}"),
    "system-ram-insufficient": rf"""
        (?:{_TOO_LITTLE})\W?(?: \w+)? \bmemory\b
        (?:{_TOO_LITTLE})(?: \w+)? \bRAM\b
        (?:failed|unable) to \ballocate\b (?:\S+ ){{0,2}}(?:memory|bytes|[MG]i?B)\b
        \bOOM\b
    """,
    "model-path-unopenable": _beside("gguf", f"{_ABSENT}|permission denied|to open")
    + rf"\bmodel\b (?:file|path){_NEAR}(?:{_ABSENT})",
    "cannot-write": r"""
        \bpermission\b denied
        \bAccess\b is denied
        \bEPERM\b
        \bEACCES\b
    """,
    "shared-library-load-failed": _beside("dll dylib", f"load|find|open|{_ABSENT}")
    + rf"(?:load|find|open){_NEAR}\blib\w+\.so\b",
    "load-timeout": _beside("timed timeout", r"\bload(?:ing)?\b|\bstart(?:ing)?\b|\bready\b"),
    "hub-unreachable": rf"\bhttps\b://[^\n]{{0,900}}(?:{_BROKEN})\npull model manifest:"
    + _beside("download downloading pull pulling registry", _BROKEN),
    "remote-unreachable": r"""
        connection refused
        actively refused
        connection attempts failed
        ECONNREFUSED
        \bConnection\b error\.
    """,
    "build-cuda-toolkit": r"""
        \bnvcc\b
        \bptxas\b
        CUDA compiler
    """,
    "companion-mismatch": _beside("mmproj LoRA adapter projector", r"\bload|\binit|\bapply|mismatch|incompatible"),
    "invalid-metadata": rf"loading \bmodel\b{_NEAR}(?:vocab|tokenizer|hparams|metadata)"
    + "\nGGML_ASSERT[^\\n]{0,200}hparams"
    + _beside("tensor", r"\bmissing|not found|(?:could not|cannot) find|wrong shape|shape mismatch|duplicate"),
    "invalid-argument/media": _beside("image audio", f"{_WRONG}|to decode|unsupported"),
    "invalid-argument/request": _beside("JSON messages", _WRONG)
    + r"""
        BadRequestError
        400 Bad Request
        invalid character (?!'<')\S{1,6} (?:looking for|in string|after)
    """,
    "invalid-argument": _beside("argument parameter option flag Modelfile", r"\binvalid|unknown|unrecogni[sz]ed"),
    # The engine says no more than this unless it is verbose.
    "vram-oom-context/likely": r"""
        failed to create context with model
        Failed to create llama_context
        unable to create llama context
    """,
}

RULES = rules(Role.GUESS, _GUESSES)
