"""What a log shows of how its tool and its machine are set up. Each line gives its key a `value`, or none."""

from .rule import Role, rules

_VARIABLES = (
    "OLLAMA_VULKAN", "OLLAMA_FLASH_ATTENTION", "OLLAMA_KV_CACHE_TYPE", "OLLAMA_NUM_PARALLEL", "OLLAMA_CONTEXT_LENGTH",
    "OLLAMA_LLM_LIBRARY", "OLLAMA_LOAD_TIMEOUT", "OLLAMA_DEBUG", "HSA_OVERRIDE_GFX_VERSION", "HTTPS_PROXY",
)  # fmt: skip

_SETTINGS = {
    "context": r"""
        (?:llama_context|with_model|from_model): n_ctx = (?P<value>\d+)
        --ctx-size (?P<value>\d+)
        KvSize:(?P<value>\d+)
    """,
    "slots": r"""
        --parallel (?P<value>\d+)
        cmd="[^"]{1,900}\s-np (?P<value>\d+)
        \bParallel:(?P<value>\d+)
    """,
    "flash": r"""
        : flash_attn = (?P<value>\w+)
        FlashAttention:(?P<value>\w+)
        Flash Attention was auto, set to (?P<value>\w+)
        \s--flash-attn (?P<value>on|off)\b
    """,
    "cache-type": r"""
        \bMiB\b[^\n]{0,60}, K \((?P<value>\w+)\):
        KvCacheType:(?P<value>\w+)
        --kv-cache-type (?P<value>\w+)
        --cache-type-k (?P<value>\w+)
    """,
    "free": r"using device \w+ \([^\n]{1,160} - (?P<value>\d+ MiB) free",
    "file": r"file size = (?P<value>[\d.]+ [MG]iB)",
    "layers": r"\bn_layer\b = (?P<value>\d+)",
    "gfx": r"""
        gpu_type=(?P<value>gfx\w+)
        compute=(?P<value>gfx\w+)
        for GPU arch\b : (?P<value>gfx\w+)
        code objects found for: (?P<value>gfx\w+)
        Device \d+: [^\n]{1,80}, (?P<value>gfx\w+)
    """,
    "driver-needed": r'required_driver="?(?P<value>\d+)',
    "vulkan": r"""
        ggml_vulkan:
        library=Vulkan
        \bVulkan0\b
        vk::\w+
    """,
    "card/amd": r"\bRadeon\b",
    "card/nvidia": r"\bNVIDIA\b (?:GeForce|RTX|Tesla|[AHLTV]\d)",
    "system/windows": r"""
        \b[c-h]:\\+Users\b
        \w\.exe\b
        \w\.dll\b
    """,
    "system/mac": r"""
        (?<![:\w])/Users/
        \bggml_metal_
        library=metal
        \w\.dylib\b
    """,
    "system/linux": r"""
        systemd\[
        \bollama\b\[\d+\]:
        /usr/(?:local/|share/)?(?:lib|bin|ollama)
        (?<![:\w])/home/
        -linux-gnu
    """,
}

RULES = rules(Role.SETTING, _SETTINGS | {name: rf'{name}[:=](?P<value>[^\s\]"]*)' for name in _VARIABLES})
