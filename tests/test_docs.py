import re
from pathlib import Path

from docs.generate import pages
from jupyter_llm.core.engines import ENGINE, ENGINE_VERSION

ROOT = Path(__file__).parents[1]


def test_generated_pages_are_current():
    assert {path: path.read_text(encoding="utf-8") for path in pages()} == pages(), "run docs/generate.py"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_engine_has_one_version():
    for name in ("pyproject.toml", "constraints.txt"):
        assert f"{ENGINE}=={ENGINE_VERSION}" in (ROOT / name).read_text()
