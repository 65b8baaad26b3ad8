import pytest

from som_agents import BadInput
from som_agents.core.text_files import decode


def log(*names):
    return "round,actor,price\n" + "".join(f"{i},{name},{10 + 1.5 * i}\n" for i in range(30) for name in names)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", [log("Aldo"), log("Zoé"), log("Zoë", "Müller", "José")], ids=range(3))
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding), "log") == text


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Peña", "Crème"]),
        ("cp1252", ["Søren", "João"]),
        ("cp1252", ["Café", "à côté"]),
        ("cp1250", ["Dvořák", "Novák"]),
        ("cp1250", ["Łukasz", "Wałęsa"]),
        ("cp1254", ["Şahin", "Doğan"]),
        ("cp1257", ["Bērziņš"]),
        ("cp1251", ["Иван", "Пётр"]),
        ("cp932", ["山田", "すずき"]),
        ("gb18030", ["北京商店"]),
        ("utf-16-le", ["Łukasz", "Иван"]),
    ],
)
def test_a_code_page_is_read_right_or_asked_for(encoding, names):
    data = log(*names).encode(encoding)
    assert decode(data, "log", encoding) == log(*names)
    try:
        assert decode(data, "log") == log(*names)
    except BadInput as error:
        assert "--encoding" in str(error) and any(repr(name) in str(error) for name in names)


@pytest.mark.parametrize(
    ("encoding", "message"), [("latin-99", "Unknown encoding"), ("ascii", "not in the encoding"), (None, "not a text")]
)
def test_what_cannot_be_decoded_is_named(encoding, message):
    with pytest.raises(BadInput, match=message):
        decode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "log", encoding)
