"""PDFs with one line of text on each page."""

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def named(**entries):
    return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})


def write_pdf(path, *pages, password=None):
    writer = pypdf.PdfWriter()
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, content = writer.add_blank_page(300, 300), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.update(named(Resources=named(Font=named(F1=font))))
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(path)
    return path
