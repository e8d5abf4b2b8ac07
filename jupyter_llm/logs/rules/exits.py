"""The ways in which shells, Python, Go, Node and systemd say how a process ended."""


def signal(number: int, name: str) -> str:
    """The wordings of a death by this signal. A shell adds 128 to its number, and Python negates it."""
    return rf"""
        SIG{name}\b
        status={number}/{name}\b
        signal={name}\b
        (?:exit|exited|return|returned)(?: with)?(?: non-zero)?(?: exit)? (?:code|status)\W{{1,3}}\b{128 + number}\b
        (?:exit|exited|return)(?: with)?(?: exit)? (?:code|status)[:=]? -{number}\b
        returncode[:=] -{number}\b
        (?:by|with) signal {number}\b
    """


def windows_status(status: int) -> str:
    """An NTSTATUS, in hexadecimal and as an unsigned or signed number."""
    return rf"""
        {status:#x}\b
        \b{status}\b
        {status - 2**32}\b
    """
