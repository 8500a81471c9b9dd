from decimal import Decimal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import file

from dataraft_core.adapters import yamltext
from dataraft_core.adapters.yamltext import Number, dump_yaml, load_yaml, read_yaml
from dataraft_core.errors import DefinitionError

TRAPS = ["NO", "on", "y", "True", "0755", "0o17", "0x1F", "1_000", "1.10", "1e3", "10:30", "2026-05-04", "+1", ".inf"]


@pytest.mark.parametrize("text", TRAPS)
def test_text_that_other_readers_convert_is_kept_and_written_in_quotes(text):
    assert load_yaml(file("a.yaml", f"{text}: {text}")) == {text: text}
    assert dump_yaml([text]) == f'- "{text}"\n'


def test_only_the_plain_spellings_are_typed():
    data = load_yaml(file("a.yaml", "a: [true, false, null, ~, -7, '7', !!str 8, 1.10, '1.10']", "b:", "1: x"))
    assert data == {"a": [True, False, None, None, -7, "7", "8", "1.10", "1.10"], "b": None, "1": "x"}
    assert [isinstance(value, Number) for value in data["a"][-2:]] == [True, False]


def test_every_path_has_a_line():
    document = read_yaml(file("a.yaml", "# note", "a:", "  b:", "    - x", "    - c: 1", "      d: 2"))
    paths = [("a",), ("a", "b"), ("a", "b", 0), ("a", "b", 1, "d"), ("a", "b", 1, "absent")]
    assert [document.line(path) for path in paths] == [2, 3, 4, 6, 5]
    assert document.where(["a"]) == "a.yaml, line 2"


def test_aliases_are_copies_and_merge():
    data = load_yaml(file("a.yaml", "a: &a {x: 1, y: [2]}", "b: {<<: *a, x: 3}", "c: *a"))
    assert data["b"] == {"x": 3, "y": [2]}
    assert data["c"] == data["a"] and data["c"]["y"] is not data["a"]["y"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a: 1", "b: 2", "a: 3"], "line 3: 'a' is already set on line 1"),
        (["a: 1", "b: c: d"], "line 2: this is not valid YAML"),
        (["a: [1,", "b"], "begins on line 1"),
        (["a: 1", "---", "b: 2"], "line 2: a second document"),
        (["a: !!python/name:os.getcwd"], "line 1: YAML tags"),
        (["a: &a [*a]"], "line 1: this alias"),
        (["a: {{b}}"], "line 1: a key must be text"),
        (["[" * 200 + "]" * 200], "64 levels"),
        (["a: \x00"], "UTF-8"),
        (["k0: &k0 [x, x]", *(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]" for n in range(50))], "aliases expanded"),
        (["a: &a " + "x" * 100_000, "b: [" + "*a, " * 100 + "]"], "aliases expanded"),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(lines, message):
    with pytest.raises(DefinitionError, match=f"a.yaml.*{message}"):
        load_yaml(file("a.yaml", *lines))


def test_an_absent_or_oversized_file_is_refused(monkeypatch):
    with pytest.raises(DefinitionError, match="a.yaml cannot be read"):
        load_yaml("a.yaml")
    monkeypatch.setattr(yamltext, "MAX_BYTES", 3)
    with pytest.raises(DefinitionError, match="larger than"):
        load_yaml(file("a.yaml", "a: 1"))


def test_a_decimal_is_written_exactly():
    assert dump_yaml([Decimal("0.12345678901234567890"), Decimal("1E+3")]) == "- 0.12345678901234567890\n- 1000\n"


texts = st.text(max_size=8) | st.sampled_from(TRAPS)
scalars = st.none() | st.booleans() | st.integers() | texts


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8))
def test_what_is_written_reads_back_the_same_in_any_reader(data):
    text = dump_yaml(data)
    assert load_yaml(file("a.yaml", text)) == yaml.safe_load(text) == data
