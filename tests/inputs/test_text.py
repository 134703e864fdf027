import string

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ullage.api.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_unicode_reads_the_same_with_or_without_a_byte_order_mark(encoding, mark):
    assert decode_text(f"{mark}name: é模型\r\n".encode(encoding)) == "name: é模型\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows", [0, 100_000])
def test_one_sign_tells_the_encoding_however_late_it_comes(encoding, rows):
    text = "L4;1\n" * rows + "H100;4,50 €\n"
    assert decode_text(text.encode(encoding)) == text


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    # Without a byte-order mark, only its NULs tell UTF-16 from UTF-8.
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")) | st.text(string.printable)
)
@example("+/v8-is-how-UTF-7-opens")
@example("GIF89a-key")
@example("# coding: cp1252\né")
@example("# coding: ascii\né")
def test_utf_8_is_never_taken_for_another_encoding(text):
    assert decode_text(text.encode()) == text


def test_a_key_of_one_or_two_characters_reads_as_itself():
    keys = [first + second for first in string.printable for second in ("", "\n", "a", "é")]
    assert [decode_text(key.encode()) for key in keys] == keys


def test_what_is_not_text_is_an_error():
    with pytest.raises(UnicodeDecodeError):
        decode_text(bytes(range(256)))
