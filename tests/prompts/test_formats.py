"""Each file is made here, as its own program would save it."""

import datetime
import email.message
import io
import zipfile

import odfdo
import openpyxl
import pptx
import pypdf
import pytest
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

import jupyter_llm as llm
from jupyter_llm.prompts.documents import office, sheets
from jupyter_llm.prompts.documents.folders import read_all
from jupyter_llm.prompts.documents.reading import read_document
from tests.support.helpers import fails, ids
from tests.support.pdf import write_pdf

ROWS = [["Item", "Cost"], ["Tea_bag", "3"]]
TABLE_ROW = "| Tea_bag | 3 |"
HTML = "<h1>Prices</h1><table><tr><th>Item</th><th>Cost</th></tr><tr><td>Tea_bag</td><td>3</td></tr></table>"


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)


def docx(path):
    cells = ["".join(f"<w:tc><w:p><w:r><w:t>{cell}</w:t></w:r></w:p></w:tc>" for cell in row) for row in ROWS]
    heading = '<w:p><w:pPr><w:outlineLvl w:val="0"/></w:pPr><w:r><w:t>Prices</w:t></w:r></w:p>'
    body = f"{heading}<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    zipped(path, {"word/document.xml": f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'})


def xlsx(path, rows=ROWS):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Prices")
    for row in rows:
        sheet.append(row)
    sheet.row_dimensions[2].hidden = True
    book.save(path)


def slides(path):
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[6])
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    table = slide.shapes.add_table(2, 2, 0, 0, 1000, 1000).table
    for cell, text in zip(table.iter_cells(), [*ROWS[0], *ROWS[1]], strict=True):
        cell.text = text
    deck.save(path)


def open_document(path):
    kind = {".odt": "text", ".ods": "spreadsheet", ".odp": "presentation"}[path.suffix]
    document = odfdo.Document(kind)
    table = odfdo.Table("Prices")
    table.set_values(ROWS)
    frame = odfdo.Frame()
    page = odfdo.DrawPage("second")
    frame.append(table.clone)
    page.append(frame)
    contents = {
        "text": [odfdo.Header(1, "Prices"), table],
        "spreadsheet": [odfdo.Table("Empty"), table],
        "presentation": [odfdo.DrawPage("first"), page],
    }
    document.body.clear()
    document.body.extend(contents[kind])
    document.save(path)


def rtf(path):
    rows = (rf"\trowd\cellx1000\cellx2000\intbl {first}\cell {second}\cell\row" for first, second in ROWS)
    path.write_text(rf"{{\rtf1\ansi {''.join(rows)}}}")


def epub(path):
    container = '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
    container += '<rootfiles><rootfile full-path="book.opf"/></rootfiles></container>'
    package = '<package xmlns="http://www.idpf.org/2007/opf"><manifest>'
    package += '<item id="a" href="a.xhtml" media-type="application/xhtml+xml"/></manifest>'
    package += '<spine><itemref idref="a"/></spine></package>'
    page = f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{HTML}</body></html>'
    zipped(
        path,
        {"mimetype": "application/epub+zip", "META-INF/container.xml": container, "book.opf": package, "a.xhtml": page},
    )


def web_page(path):
    path.write_text(f"<html><style>secret</style><script>secret()</script>{HTML}<img src='data:secret'></html>")


def mail(path):
    message = email.message.EmailMessage()
    message["Subject"] = "Prices"
    message.set_content("See the table")
    message.add_alternative(HTML, subtype="html", cte="base64")
    path.write_bytes(bytes(message))


FORMATS = [
    ("a.docx", docx, "section “Prices”"),
    ("a.xlsx", xlsx, "sheet Prices"),
    ("a.pptx", slides, "slide 2"),
    ("a.odt", open_document, "section “1. Prices”"),
    ("a.ods", open_document, "sheet Prices"),
    ("a.odp", open_document, "slide 2"),
    ("a.rtf", rtf, ""),
    ("a.epub", epub, "section “Prices”"),
    ("a.HTML", web_page, "section “Prices”"),
    ("exported.xls", web_page, "section “Prices”"),
    ("a.eml", mail, "message"),
]


@pytest.mark.parametrize(("name", "write", "place"), FORMATS, ids=[name for name, *_ in FORMATS])
def test_a_table_stays_a_table_and_has_a_place(name, write, place, tmp_path):
    write(tmp_path / name)
    text = llm.read(tmp_path / name)
    assert TABLE_ROW in text
    assert "secret" not in text
    assert [part.place for part in read_document(tmp_path / name).parts if TABLE_ROW in part.text] == [place]


@pytest.mark.parametrize(("name", "write"), [each[:2] for each in FORMATS[:6]])
def test_a_damaged_or_swollen_file_is_refused(name, write, tmp_path, monkeypatch):
    write(path := tmp_path / name)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with fails("invalid-argument", name, "damaged"):
        llm.read(path)
    path.write_bytes(whole)
    monkeypatch.setattr(office, "MAX_UNPACKED", 100)
    with fails("invalid-argument", "unpacks to"):
        llm.read(path)


def test_a_sheets_values_are_as_people_see_them(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append([datetime.date(2024, 2, 1), 0.1 + 0.2, 0.25, "a|b\nc", None, 7])
    book.active["C1"].number_format = "0%"
    book.active["XFD90000"] = "stray"
    book.save(tmp_path / "a.xlsx")
    assert "| 2024-02-01 | 0.3 | 25% | a\\|b c | 7 |" in llm.read(tmp_path / "a.xlsx")
    monkeypatch.setattr(sheets, "MAX_ROWS", 1)
    with fails("invalid-argument", "rows"):
        llm.read(tmp_path / "a.xlsx")


def test_an_e_mails_attachments_are_read_or_named(tmp_path):
    message = email.message.EmailMessage()
    message["Subject"] = "Grüße"
    message.set_content("Voilà", charset="iso-8859-1")
    xlsx(book := io.BytesIO())
    message.add_attachment(book.getvalue(), "application", "octet-stream", filename="p.xlsx")
    message.add_attachment(b"\x89PNG\r\n\x1a\n\0\0\0", "image", "png", filename="photo.png")
    outer = email.message.EmailMessage()
    outer.set_content("Forwarded")
    outer.add_attachment(message, filename="first.eml")
    (tmp_path / "a.eml").write_bytes(bytes(outer))
    document = read_document(tmp_path / "a.eml")
    assert "Subject: Grüße\n\nVoilà" in document.text
    assert document.parts[-1].place == "attachment first.eml, attachment p.xlsx, sheet Prices"
    assert "photo.png" in document.findings[0].evidence


def test_a_pdf_gives_its_filled_fields_though_it_may_not_be_edited(tmp_path):
    writer = pypdf.PdfWriter(write_pdf(tmp_path / "form.pdf", "Application"))
    name = {"/Subtype": NameObject("/Widget"), "/T": TextStringObject("surname"), "/V": TextStringObject("Quince")}
    box = name | {"/T": TextStringObject("member"), "/V": NameObject("/Off")}
    fields = [DictionaryObject({NameObject(key): value for key, value in each.items()}) for each in (name, box)]
    writer.pages[0][NameObject("/Annots")] = ArrayObject(fields)
    writer.encrypt("", "owner", algorithm="AES-256")
    writer.write(tmp_path / "filled.pdf")
    assert llm.read(tmp_path / "filled.pdf") == "[Page 1]\nApplication\nsurname: Quince\nmember: not ticked"


def test_an_encoding_settles_a_doubtful_file(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_bytes("id,name\n1,Łódź\n".encode("cp852"))
    assert llm.read(path, encoding="cp852") == "id,name\n1,Łódź\n"
    assert not caplog.text
    for encoding, phrase in [("utf-8", "byte 10"), ("klingon", "name of an encoding"), ("hex", "name of an encoding")]:
        with fails("invalid-argument", phrase):
            llm.read(path, encoding=encoding)
    (tmp_path / "b.txt").write_bytes("Größe".encode())
    assert [document.text for _, document in read_all([tmp_path], "cp852", [])] == ["id,name\n1,Łódź\n", "Größe"]
    (tmp_path / "c.html").write_bytes('<meta charset="koi8-r"><p>Привет'.encode("koi8-r"))
    assert llm.read(tmp_path / "c.html") == "Привет"


def test_environments_and_ignored_files_are_not_documents(tmp_path):
    kept = ["a.md", "keep.log", "sub/b.md", "sub/own.log"]
    left = ["x.log", "build/c.md", "sub/d.csv", "py/pyvenv.cfg", "py/lib/e.py", "venv/f.py", "~$a.docx"]
    for name in [*kept, *left]:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text("text")
    (tmp_path / ".gitignore").write_bytes(b"*.log\r\n!keep.log\r\n/build/\r\n")
    (tmp_path / "sub/.gitignore").write_text("*.csv\n!own.log\n")
    findings = []
    assert [file.relative_to(tmp_path).as_posix() for file, _ in read_all([tmp_path], None, findings)] == kept
    assert ids(findings) == []
