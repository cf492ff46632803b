import json
import zlib

import pytest
from export.saved_models import SAVED

from stumpwise.export.model_file import check_checksum, read_document, write_document


def test_every_saved_file_is_written_again_to_the_byte_and_verifies_in_any_layout():
    for path in SAVED.rglob("*.model.json"):
        data = path.read_bytes()
        document = read_document(data)
        indented = json.dumps(document, indent=2, ensure_ascii=False)
        for text in (data, data.replace(b"\n", b"\r\n"), indented.encode(), indented.encode("utf-8-sig")):
            check_checksum(read_document(text))
        del document["checksum"]
        assert b"".join(write_document(document)) == data


@pytest.mark.parametrize(
    "value", [1e-5, 1e16, -0.0, 5e-324, 2**70, -(10**30), "\ud800", "é红😀", '\x7f/"\\\n'], ids=ascii
)
def test_values_and_keys_are_spelled_as_the_json_module_spells_them(value):
    document = {"one": value, "packed": {"base64": "AA+/", "list": [value]}, "keyed": {str(value): value}}
    lines = [json.dumps({key: entry}, separators=(",", ":"))[1:-1] for key, entry in document.items()]
    checksum = zlib.crc32("".join(lines).encode())
    lines.append(f'"checksum":"{checksum:08x}"')
    data = b"".join(write_document(document))
    assert data.decode() == "{\n" + ",\n".join(lines) + "\n}\n"
    assert repr(read_document(data)) == repr(json.loads(data))
    check_checksum(read_document(data))


def test_nan_is_not_written():
    with pytest.raises(ValueError, match="not JSON compliant"):
        write_document({"leaves": {"values": [float("nan")]}})
