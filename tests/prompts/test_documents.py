import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import jupyter_llm as llm
from jupyter_llm.prompts.documents.document import Document
from jupyter_llm.prompts.documents.reading import MAX_FILE, document_of, read_document
from jupyter_llm.prompts.turn import attached
from tests.support.helpers import fails, ids, watch_requests
from tests.support.pdf import write_pdf


def test_files_go_before_the_question(tiny, tmp_path, monkeypatch):
    sent = watch_requests(tiny, monkeypatch)
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "né.md").write_text(f"in {folder}", encoding="utf-8")
    tiny.chat("Why?", files=sorted(tmp_path.glob("*/*.md")), max_tokens=1)
    assert sent[0].prompt.messages[-1].text == "File a/né.md:\n```\nin a\n```\n\nFile b/né.md:\n```\nin b\n```\n\nWhy?"
    chat = tiny.conversation()
    chat.chat("Why?", files=str(tmp_path / "a" / "né.md"), max_tokens=1)
    assert "in a" in chat.messages[0]["content"]
    with fails("invalid-argument", "last message"):
        tiny.chat([{"role": "assistant", "content": "x"}], files=[tmp_path / "a" / "né.md"])


def test_a_changed_file_is_not_replayed(tiny, tmp_path):
    def replayed(text):
        (tmp_path / "a.txt").write_text(text)
        reply = tiny.chat("Why?", files=tmp_path / "a.txt", regex="x", seed=1, checkpoint=tmp_path / "kept.jsonl")
        return "answer-replayed" in ids(reply.findings)

    assert [replayed("one"), replayed("one"), replayed("two")] == [False, True, False]


@given(st.text("`~ \na", min_size=1).filter(str.strip))
def test_no_text_can_leave_its_block(text):
    (block,) = [t for t in MarkdownIt().parse(attached([Document("a", text)], "Why?")) if t.type == "fence"]
    assert block.content.rstrip("\n") == text.rstrip("\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            ("Größe;Preis\ncafé;3 €\n", name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")
        ),
        ("a plain line\n" * 30_000 + "café", "cp1252"),
        ("C++ and ~{braces~} \x1b[31min red\x1b[0m\b\b\b é\n", "utf-8"),
        ("name,city\nJosé,São Paulo\nRenée,Besançon\n", "latin-1"),
        ("Встреча переносится на вторник, в десять часов утра.\n", "cp1251"),
        ("会議は火曜日の午前十時に変更になりました。資料を持ってきてください。\n", "shift_jis"),
    ],
    ids=lambda value: value[:12],
)
def test_the_encodings_that_people_save_in(text, encoding):
    document = document_of("a.csv", text.replace("\n", "\r\n").encode(encoding))
    assert document.text == text
    assert ids(document.findings) == ([] if "utf" in encoding else ["encoding-guessed"])


@given(st.binary(max_size=60), st.sampled_from([b"", b"%PDF-1.7\n", b"\xff\xfe"]))
def test_any_bytes_give_text_or_a_finding(data, start):
    try:
        assert "\0" not in document_of("a", start + data).text
    except llm.LLMError as problem:
        assert problem.finding.fix


def test_pdfs(tmp_path):
    document = read_document(write_pdf(tmp_path / "a.PDF", "First words", "", "Last words"))
    assert document.text == "[Page 1]\nFirst words\n\n[Page 3]\nLast words"
    assert ids(document.findings) == ["pages-without-text"]
    assert document.findings[0].summary.endswith(": 2.")
    with fails("unsupported", "no text", "OCR"):
        read_document(write_pdf(tmp_path / "scan.pdf", "", ""))
    with fails("invalid-argument", "password"):
        read_document(write_pdf(tmp_path / "locked.pdf", "Words", password="secret"))
    with fails("invalid-argument", "damaged"):
        document_of("cut.pdf", (tmp_path / "a.PDF").read_bytes()[:200])


def test_a_notebook_gives_its_cells_and_text_outputs(tmp_path):
    v4 = nbformat.v4
    outputs = [
        v4.new_output("stream", text="\x1b[31mprinted\x1b[0m\n"),
        v4.new_output("display_data", data={"image/png": "AAAA"}),
        v4.new_output("error", ename="KeyError", evalue="'x'", traceback=["long"]),
    ]
    cells = [v4.new_markdown_cell("# Title\nWords"), v4.new_code_cell("f()", outputs=outputs), v4.new_code_cell()]
    nbformat.write(v4.new_notebook(cells=cells), tmp_path / "a.ipynb")
    expected = "# Title\nWords\n\n```python\nf()\n```\n\nOutput:\n```\nprinted\n```\n\nOutput:\n```\nKeyError: 'x'\n```"
    assert read_document(tmp_path / "a.ipynb").text == expected


def test_what_cannot_be_attached_says_why(tiny, tmp_path):
    contents = {"empty.txt": b" \n", "a.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\6\0\0\0"}
    for name, data in (contents | {"a.ipynb": b"[]", "huge.txt": b""}).items():
        (tmp_path / name).write_bytes(data)
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_FILE + 1)
    phrases = {"empty.txt": "empty", "a.ipynb": "notebook", "huge.txt": "limit", "emty.txt": "`empty.txt`"}
    for name, phrase in (phrases | {".": "not a file"}).items():
        with fails("invalid-argument", phrase):
            tiny.chat("Why?", files=[tmp_path / name])
    with fails("unsupported", "not text"):
        tiny.chat("Why?", files=[tmp_path / "a.png"])
