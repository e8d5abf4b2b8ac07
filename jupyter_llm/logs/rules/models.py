"""Signs of causes in fetching a model, and in its file."""

from .rule import Role, rules

_LFS = r"(?:characters:? \W?vers|number 73726576)"
# Files rightly lack these in layouts that came later, so an engine that misses one predates the file.
_NEWER_TENSOR = r"(?:output\.weight|blk\.\d+\.(?:ssm_|nextn|exp_probs|ffn_\w+_shexp))"
_NETWORK = (
    r"(?:dial tcp|i/o timeout|no such host|connection (?:reset|refused)|handshake timeout|EOF|proxyconnect"
    r"|network is unreachable|server misbehaving|wsarecv|deadline exceeded|Proxy Authentication|50[0234]\b"
    r"|stream error|connection timed out|forcibly closed)"
)

_TELL_TALES = {
    "hub-unreachable/certificate": r"""
        x509: (?:certificate|failed to load system roots)
        tls: failed to verify certificate
        CERTIFICATE_VERIFY_FAILED
        SSL peer certificate or SSH remote key was not OK
    """,
    "hub-unreachable": rf"""
        pull model manifest: [^\n]{{0,300}}?{_NETWORK}
        (?<!with\s)Error: max retries exceeded(?! with url)
        max retries exceeded: (?:Get|EOF|unexpected|read|write)
        download failed after \d+ attempts
        cannot make (?:GET|HEAD) request
        required file is not available in cache
        Error: (?:Head|Get|Put) \W{{1,2}}https://[^\n]{{0,900}}?{_NETWORK}
    """,
    "hub-not-found": r"""
        pull model manifest: (?:file does not exist|model not found|404|400)
        file \W[^\n]{1,200} not found in repository
        no GGUF files found in repository
        No file found in \S+ that match
        Repository is not GGUF or is not compatible
        The specified tag is not (?:a valid quantization|available in the repository)
        \bRepositoryNotFoundError\b
        \bEntryNotFoundError\b
        No GGUF layer found in Docker manifest
        error from HF API, response code: 40[04]
    """,
    "hub-gated": r"""
        pull model manifest: 40[13]
        model is private or does not exist
        unauthorized: access denied
        failed with status code: 40[13]
        \bGatedRepoError\b
        Cannot access gated repo
        error from HF API, response code: 40[13]
    """,
    "model-ambiguous": r"Multiple files found in \S+ matching",
    "disk-full": r"""
        no space left on device
        not enough space on the disk
        disk quota exceeded
    """,
    "cannot-write": r"""
        mkdir [^\n]{1,300}: (?:permission denied|read-only file system|not a directory|file exists|Access is denied)
        mkdir [^\n]{1,300}: The system cannot find
        ensure path elements are traversable
        open [^\n]{1,300}(?:-partial\S{0,9}|id_ed25519): (?:permission denied|read-only file system|Access is denied)
        failed to create cache directory
        error opening local file for writing
    """,
    "engine-too-old-for-model": r"""
        (?:unknown|unsupported) model architecture
        wrong number of tensors
        invalid ggml type
        unrecognized tensor type \d
        unknown pre-tokenizer type
        unknown tokenizer: \W
        not supported by your version of Ollama
        \bincompatible with your version of Ollama
        requires a newer version of Ollama
        this software only supports up to version
        unknown projector type
        unsupported minicpmv version
        unknown vision model architecture
        GGML_ASSERT.{0,200}type < GGML_TYPE_COUNT
        tensor \S{1,100} of type \d+ [^\n]{0,80}not a multiple of block size
        pull model manifest: 412
        \brunner\b failed: [^\n]{0,100}unsupported architecture
        unable to determine vision architecture
        unsupported prism\.hadamard
        unknown (?:metaspace prepend_scheme|rope section order)
        unknown \(magic, version\) combination: (?:67676a74|46554747)
        GGML_ASSERT[^\n]{0,200}<= LLAMA_MAX_(?:EXPERTS|LAYERS)
    """,
    "engine-too-old-for-model/removed": r"""
        GGUFv1 is no longer supported
        TYPE_\w+ REMOVED, use
        this format is no longer supported
        is no longer compatible with your version of Ollama
    """,
    "engine-too-old-for-model/tensor": rf"""
        missing tensor \W?{_NEWER_TENSOR}
        tensor \W{_NEWER_TENSOR}\S{{0,60}} not found
    """,
    "lfs-pointer": rf"invalid magic {_LFS}",
    "not-a-gguf": rf"""
        invalid magic(?! {_LFS})
        invalid (?:model )?file magic
        unknown \(magic, version\)(?! combination: (?:67676a74|46554747))
        bad magic
        only gguf (?:files?|format)
        supplied file was not in GGUF format
    """,
    "truncated-file": r"""
        not within the file bounds
        unexpectedly reached end of file
        exceeds remaining file size
        tensor [^\n]{1,150} exceeds file size
    """,
    "truncated-file/corrupt": r"""
        digest mismatch
        tensor \S{1,100} has invalid data
        found tensors with invalid data
    """,
    "truncated-file/piece": r"\bload(?:ing)?\b[^\n]{1,300}\.gguf\b(?:\.part\d+of\d+|-split-[a-z]\b)",
    "split-part-missing": r"""
        failed to load GGUF split
        invalid split (?:count|file idx)
        illegal split file
        incomplete model: \d+ split
        list of splits is empty
        split GGUF (?:\S+ )?(?:is missing|has \d+ shards|has (?:invalid|duplicate) shard|filename|must use)
        missing key \S+ in GGUF split
    """,
    "split-part-missing/unmerged": r"""
        does not (?:yet )?support (?:pulling )?sharded GGUF
        split vision models aren't supported
        contains sharded GGUF
    """,
    "missing-tensors": rf"""
        model missing blk\.0 layer size
        missing tensor \W?(?!{_NEWER_TENSOR})\w+\.
        corrupted model: \d+ tensors expected
        (?:check_tensor_dims|create_tensor): tensor \W(?!{_NEWER_TENSOR})\S{{1,100}} not found
        llama\.cpp: tensor \S{{1,100}} is missing from model
    """,
    "invalid-metadata": r"""
        error loading model hyperparameters
        tensor \S{1,100} has wrong shape
        cannot find tokenizer (?:merges|vocab|scores) in model file
        invalid gguf type for
        key \S{1,100} has wrong (?:type|array length)
        invalid n_rot:
        invalid model: tensor \S{1,100} is duplicated
        mismatch between the host and model endianness
    """,
    "not-a-model": r"""
        CLIP cannot be used as main model
        (?:unknown|unsupported) model architecture: \W?clip
    """,
    "companion-mismatch": r"""
        mismatch between text model \(n_embd
        you may be using wrong mmproj
        model arch and LoRA arch mismatch
        LoRA tensor [^\n]{1,150}(?:does not exist|unexpected suffix|is missing one)
        has incorrect shape \(hint: maybe wrong base model
        expect (?:general|adapter)\.type to be
        lora_a tensor is not transposed
        control vector n_embd does not match
        draft model [^\n]{0,300}(?:is not compatible with the target|must match target)
    """,
    "model-path-unopenable": r"""
        failed to open GGUF file
        gguf_init_from_file: failed to open
        Model path does not exist(?!: \{)
        error loading model: failed to open
        Cannot find (?:text model|model|lora|mmproj) file:
        The path to the model does not exist
        No \.gguf models found in the directory
    """,
    "model-path-unopenable/unknown": r"""
        not found, try pulling it first
        model \W{1,2}[\w.:/-]{1,100}\W{1,2} not found(?!, try)
        Invalid model identifier
    """,
    "not-a-model/image": r"""
        unknown model architecture: \W(?:flux|sd[13]|sdxl|wan|ltxv|hyvid|hidream|qwen_image|lumina2)\W
    """,
    "disk-full/file": r"write [^\n]{1,300}: file too large",
    "split-parts-concatenated/renamed": r"invalid split file(?: name)?:",
}

_HINTS = {
    "model-path-unopenable/non-ascii": r"failed to load model from (?:file: )?[a-z]:[^\n]{0,300}[^\x00-\x7f]",
    "not-a-gguf/empty": r"failed to read magic",
    "not-a-gguf": r"""
        bad GGUF version
        Error: unknown type
        unsupported content type:
        unsupported model format
        Unknown Model, cannot load
    """,
    "not-a-gguf/likely": r"load (?:Llama )?model from (?:path|file): [^\n]{1,300}\.(?:bin|safetensors|pth?)\b",
    "not-a-gguf/none": r"\bglob\b\(\W\*\W?(?:gguf|ggml)[^\n]{0,20}\[0\]",  # in text-generation-webui's traceback
    "engine-too-old-for-model/likely": r"unable to load model: [^\n]{1,300}\bsha256\b",
    "truncated-file": r"""
        gguf_init_from_\w+: failed to (?:read (?:tensor|key-value|header)|seek)
        failed to read (?:tensor (?:info|data)|key-value pairs)
        (?:read|decode) [^\n]{0,60}: unexpected EOF
        failed to (?:read|seek to) (?:tensor\b|beginning of data)
        (?:^|:\s)failed to read header
    """,
    "truncated-file/corrupt": r"""
        encountered (?:length_error|bad_alloc error) while reading
        string length \d+ exceeds maximum
        number of (?:tensors|key value pairs) is -?\d+ but must be in
        has invalid (?:GGUF type|number of (?:dimensions|elements))
        tensor \S{1,100} has offset \d+, expected
        corrupt manifests? detected
        tensor \S{1,100} (?:size|elements|offset\+size)(?: \d+)? overflow
        (?:GGUF|tensor) [^\n]{1,100} \d+ exceeds maximum \d
        incorrect shape for a tensor
        invalid GGUF (?:alignment|v1 string)
        Checksum failed
        remove [^\n]{1,300}-partial-\d+: (?:no such file|The system cannot)
    """,
    "truncated-file/manifest": r"Error: [\w.]+/\blibrary\b/[\w.:-]+: EOF",
    "invalid-metadata": r"""
        key not found in model
        error loading model vocabulary
        duplicate (?:key|tensor name) \W
        tensor name \d+ is too long
        alignment \d+ is not a power of 2
        Index out of array bounds (?:in|for)
        model has expert layers but no expert layers are used
        GGML_ASSERT.{0,200}id_to_token\.size
        key \S{1,100} must be of type
        has wrong array element type
        array length \d+ for key \S+ exceeds
        expected scalar, found array for key
        too many tensors created
        \bprecompiled\b.charsmap
        precompiled_charsmap too small
        prism\.hadamard\b
        no tokenizer configured
        tokenizer not supported
        Failed to get vocab from model
        error loading model: (?:invalid \w*map<K|\w*map\w*::at|vector::_M_range_check)
        Received (?:\d+ )?parameters not in model
        loading model: TypeError: [^\n]{0,60}missing \d+ required
    """,
    "companion-mismatch": r"""
        failed to (?:load|apply|initialize|set) lora adapter
        failed to load (?:multimodal model|mmproj model|CLIP model|control vector)
        unable to load (?:clip|projector) model
        llama_apply_lora_from_file_internal: (?:bad|unsupported)
        direction tensor\b
        no valid control vector files
        control vectors in \S+ does not match
        read (?:inline )?mmproj metadata
        failed to get memory usage of mmproj
        failed to (?:load draft model|create MTP context|initialize speculative decoding)
        load draft model metadata
        no base model (?:specified for the adapter|was found)
    """,
    "conversion-unsupported": r"""
        Error: unsupported architecture(?:$|\s\W{1,2}\w+For)
        Model \w+For\w+ is not supported
        BPE pre-tokenizer was not recognized
        Can not map tensor
        error converting from safetensors
        no safetensors or torch files found
        Missing importance matrix
        requantizing from type \S+ is disabled
        quantization is only supported for F16 and F32
        open (?:config|tokenizer)\.(?:json|model):
        quantization is only supported for F16, BF16
        no files provided to convert
        unknown data type: \w
        Unsupported (?:rope scaling|quant) (?:type|method)
        vocabulary is larger than expected
        cannot unmarshal \w+ into Go struct field (?!\w*Request)
    """,
    "hub-unreachable": r"""
        failed to download (?:Docker )?model
        download failed(?:: [^\n]{0,100}\(status| for model)
        Failed to get Docker (?:manifest|registry token)
        maximum redirects exceeded
        the server is built without SSL support
        built without (?:libcurl|CURL)
        HTTPS is not supported\. Please rebuild
        too many redirects
        Download \S+ failed with status code
        Error: part stalled
        insecure protocol http
        \bhuggingface\.co\b[^\n]{0,300}(?:Max retries exceeded|timed out|Name or service not known)
        \bLocalEntryNotFoundError\b
        Download failed: Timed.out
        curl_easy_perform\(\) failed
        couldn't download blob
        does not look like a TLS handshake
    """,
    "cannot-write": r"""
        failed to write (?:GGUF data|file)
        error writing to file
        failed to open file [^\n]{1,300} for writing
        read-only file system
        \$HOME is not defined
        could not create directory
        (?:rename|open|remove|chtimes) [^\n]{1,300}\bblobs\b[^\n]{1,300}: (?:Access is denied|operation not permitted)
        unable to (?:rename|delete) file:
        Failed to find (?:\$HOME|%\w+%) directory
        unexpectedly failed to write bytes
        error saving (?:session|sequence state) file
        Unable to save slot$
        couldn't remove blob
        \bmanifests\b[^\n]{1,300}: (?:permission denied|Access is denied)
        \bblobs\b[^\n]{1,400}being used by another process
    """,
    # The loader says no more than this when it could not even read the header.
    "model-path-unopenable/likely": r"llama_model_loader: failed to load model from",
    "model-path-unopenable": r"""
        (?:open|stat) [^\n]{1,300}\bsha256\b[^\n]{1,80}: (?:no such file|permission denied|The system cannot find)
        couldn't (?:open model file|stat blob)
        mmap failed: (?:No such device|Invalid argument|Operation not)
        read error: (?:Input/output|Is a directory|Bad address)
        no Modelfile or safetensors files found
        read error: The device is not ready
    """,
    "invalid-argument/loader": r"""
        config file at [^\n]{1,300}\.gguf\W is not a valid JSON
        tokenizer in Transformers format was not found
    """,
}

_SETBACKS = {
    "hub-unreachable/retrying": r"""
        part \d+ attempt [1-9]\d* failed
        part \d+ stalled
        msg="request failed: (?:Get|Head)
        failed to get direct URL
    """,
    "remote-unreachable": r"Warning: could not connect to a running Ollama",
}

RULES = [*rules(Role.TELL_TALE, _TELL_TALES), *rules(Role.HINT, _HINTS), *rules(Role.SETBACK, _SETBACKS)]
