"""What `jupyter llm setup` and `%llm_setup` accept."""

from __future__ import annotations

from ..core.flags import Parser

BACKENDS = ("cuda", "metal", "rocm", "vulkan", "cpu")


def add_setup_flags(parser: Parser) -> None:
    parser.add_argument(
        "--backend",
        type=str.lower,
        choices=BACKENDS,
        metavar="NAME",
        help=f"One of {', '.join(BACKENDS)}. Default: detected.",
    )
    parser.add_argument("--source", action="store_true", default=None, help="Compile it here.")
    parser.add_argument("--prebuilt", action="store_false", default=None, dest="source", help="Use a prebuilt wheel.")
    parser.add_argument("--rpc", action="store_true", help="Make sure that it has the RPC backend.")
    parser.add_argument("--yes", action="store_true", help="Install it.")
