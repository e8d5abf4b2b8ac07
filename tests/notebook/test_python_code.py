from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_llm.notebook.python_code import python_in

ANSWERS = Path(__file__).parent / "answers"
BARE = (ANSWERS / "bare.txt").read_text().strip()
PROGRAMS = [
    BARE,
    "import os",
    "total = 1\ntotal += 1\ntotal",
    "print(1)",
    "# Squares\nsquares = [\n    n * n\n    for n in range(3)\n]",
    '@cache\ndef f():\n    """Such as:\n\n    f()\n    """\n\n\nclass A:\n    x: int',
    'text = """\nSome prose, really.\n"""',
    "try:\n    go()\nexcept OSError:\n    pass\nelse:\n    await stop()",
    "%matplotlib inline\nplot(x)",
]
PROSE = ["Here's the code:", "This returns None (if b is 0).", "Done", "1. Run it.", "Note: careful", "if you like it"]
OTHERS = ["```bash\npip install a\n```", "```\nKeyError: 'a'\n```", "Output:\n```\narray([1])\n```", "```js\nf(1)\n```"]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (BARE.replace("\n", "\r\n"), BARE),
        ((ANSWERS / "fix.txt").read_text(), "import foo\nprint(10 / 2)"),
        ((ANSWERS / "steps.txt").read_text(), "import pandas as pd"),
        ((ANSWERS / "price.txt").read_text(), ""),
        ((ANSWERS / "latex.txt").read_text(), ""),
        ("Count them:\nfor a in b:\n    pass\ncount += 1\nDone.", "for a in b:\n    pass\ncount += 1"),
        ("Add this:\ncount += 1", "count += 1"),
        ("Your broken code:\n```python\nprint(a / 0)\n```\nThe fix:\n```python\nb = 2\n```", "b = 2"),
        ("You wrote:\n```python\nprint(a / 0)\n```\nIt should be:\n```python\nprint(a / 2)\n```", "print(a / 2)"),
        (
            "First:\n```python\nimport a\n```\nThen fix the call:\n```python\nprint(b(1))\n```",
            "import a\n\nprint(b(1))",
        ),
        ("```python\npip install a\nimport a\n```", "import a"),
        ("```python\npip install a\n```\n```python\n%pip install b\n```", "%pip install b"),
        ("```markdown\n# Use\n```python\nimport a\n```\n```", "import a"),
        ("```sql\nSELECT 1\n```", ""),
        ("Like this:\n\n    a = 1\n    b = 2\n\nThat is all.", "a = 1\nb = 2"),
        ("```python\n>>> if a:\n...     b()\n3\n>>> c\n```", "if a:\n    b()\nc"),
        ("```Python\nf()\n```\n**Output:**\n```python\n[1, 2]\n```", "f()"),
        ("```py\n{'a': 1}\n```", "{'a': 1}"),
        ("To print the result:\n```\nimport a\nprint(a)\n```", "import a\nprint(a)"),
        ("Sure:\ndef f(a):\n    b = 1\n    return g(a,", "def f(a):\n    b = 1\n    return g(a,"),
        ('def f():\n    """\n```\nf()\n```\n"""', 'def f():\n    """\n```\nf()\n```\n"""'),
    ],
)
def test_cases(answer, code):
    assert python_in(answer) == code


@given(
    st.sampled_from(PROGRAMS),
    st.sampled_from([None, "", "python"]),
    st.lists(st.sampled_from(PROSE + OTHERS), max_size=3),
    st.lists(st.sampled_from(PROSE + OTHERS), max_size=3),
)
def test_the_python_is_found_whole_and_alone(program, language, before, after):
    block = program if language is None else f"```{language}\n{program}\n```"
    assert python_in("\n\n".join([*before, block, *after])) == program


@given(st.text("ab =:([\"'#@>.\\`\n\t\0"))
def test_any_text_gives_only_its_own_lines(text):
    assert all(line.strip() in text for line in python_in(text).split("\n"))
