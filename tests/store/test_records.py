import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.result import Result
from support.made import result, stored

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)


def test_keys_that_we_do_not_know_are_kept():
    record = result().to_json() | {"later": {"a": 1}}
    record["spec"]["later"] = 2
    assert Result.from_json(record).to_json() == record


@given(st.sampled_from(sorted(result().to_json())), JSON)
def test_a_damaged_record_is_read_or_refused_cleanly(key, value):
    try:
        read = Result.from_json(result().to_json() | {key: value})
    except ValueError as error:
        assert str(error)
    else:
        assert read.name and isinstance(read.valid, bool)


@pytest.mark.parametrize("text", ["", '{"format": 1, "id', "[]", json.dumps({"format": 99})])
def test_an_unreadable_record_is_named_and_the_rest_load(tmp_path, capsys, text):
    good, bad = result(), result()
    store = stored(tmp_path, good, bad)
    (store.folder(bad.id) / "result.json").write_text(text)
    assert store.load() == [good]
    assert bad.id in capsys.readouterr().err


def test_a_run_in_progress_is_left_alone_and_an_abandoned_one_is_stored(tmp_path):
    store, pending = stored(tmp_path), result(status="interrupted")
    with store.begin(pending):
        store.recover()
        assert store.load() == []
    store.recover()
    assert store.load() == [pending]
