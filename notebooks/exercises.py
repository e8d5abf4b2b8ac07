"""The course's self-checks."""


def check(answer, is_right, hint):
    """An exercise that has not been tried is no failure, so that a notebook runs from top to bottom."""
    if answer is None:
        print("Not answered yet.")
        return
    assert is_right(answer), f"Not yet. {hint}"
    print("Right.")
