import pytest
import table_fuzz as fuzz


@pytest.mark.parametrize("kind", fuzz.ORIGINALS)
def test_damaged_files_are_read_or_refused_in_one_line(kind):
    outcomes = fuzz.main(kind, 300)
    assert outcomes["refused"] > 100 and outcomes["read"] > 5
