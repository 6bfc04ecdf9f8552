import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from trivet.spec import Role
from trivet.spec.yamlio import dump, parse_documents

TEXT = st.text(max_size=12) | st.text("0189_.:+-eExob \n\tn", max_size=7)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e20, 1e20) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    "text", ["off", "Yes", "n", "~", "", "1e3", "08", "0o17", "1_000", "1:30", "52:54:00:12:34:56", "2026-01-01", "-_"]
)
def test_text_that_some_reader_would_convert_is_quoted(text):
    assert dump({"a": text}) == f'a: "{text}"\n'


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(DATA)
def test_yaml_1_1_and_1_2_read_back_what_was_written(value):
    written = dump({"a": value})
    assert yaml.safe_load(written) == {"a": value}
    assert parse_documents(written, "a") == [{"a": value}]


def test_reading_and_writing_keeps_what_talos_would_read():
    typed = "permissions: 0644\nperm: 0o600\nserial: 0123\nauto: off\nlabel: 1.30\nwwid: 0x1F\n80: 1e3\n"
    assert dump(*parse_documents(typed, "a")) == (
        'permissions: 420\nperm: 384\nserial: "0123"\nauto: "off"\nlabel: 1.30\nwwid: 0x1F\n"80": 1000.0\n'
    )


def test_order_is_kept_and_nothing_is_shared():
    [document] = parse_documents("z: &z [1]\na: *z\n", "a")
    assert document["z"] is not document["a"]
    shared = (1,)
    assert dump({"z": shared, "a": shared}, {"r": Role.WORKER}) == "z:\n- 1\na:\n- 1\n---\nr: worker\n"
