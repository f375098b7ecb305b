"""The one boundary for YAML: types, merge keys, limits, and what we write."""

import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import mfnode
from mfnode.pipeline.plan import Plan
from mfnode.spec import load_spec
from mfnode.spec.yaml_io import dump_yaml, parse_assignments, parse_yaml, read_yaml

TEXTS = st.text(max_size=8) | st.sampled_from(
    [
        "1e-3",
        "false",
        "no",
        "None",
        "null",
        "~",
        "010",
        "1:30",
        "2024-01-01",
        "<<",
        "=",
        "y: #1",
        "../a.py:f",
        ".5",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda values: (
        st.lists(values, max_size=3) | st.dictionaries(TEXTS.filter(lambda key: "." not in key), values)
    ),
    max_leaves=6,
)


def make_alias_chain(first, template):
    """Return YAML in which each of 12 values refers nine times to the one before it."""
    lines = [f"k{index}: &a{index} " + template % ", ".join([f"*a{index - 1}"] * 9) for index in range(1, 13)]
    return "\n".join([f"k0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("false", False),
        ('"false"', "false"),
        ("1e-3", 0.001),
        ("[1E3, -2e-1, .5e1, -.5, 1.e2]", [1000.0, -0.2, 5.0, -0.5, 100.0]),
        ("'1e-3'", "1e-3"),
        ("{a: {b: [null, true]}}", {"a": {"b": [None, True]}}),
        ("010", 10),
        ("12:30", "12:30"),
        ("2024-13-45", "2024-13-45"),
    ],
)
def test_files_and_options_give_the_same_typed_value(tmp_path, text, expected):
    (tmp_path / "p.py").touch()
    (path := tmp_path / "spec.yaml").write_text(
        f"problem: {{kind: custom, factory: 'p.py:build', arguments: {{value: {text}}}}}"
    )
    assert repr(load_spec(path).problem.arguments["value"]) == repr(expected)
    assert repr(parse_assignments([f"problem.arguments.value={text}"])["problem.arguments.value"]) == repr(
        expected
    )


@pytest.mark.parametrize("text", ["%d/%m/%Y", ",", "***", "#N/A", "Lot #2", "-", "no"])
def test_an_option_value_that_is_plain_text_is_kept_whole(text):
    assert parse_assignments([f"data.missing={text}"]) == {"data.missing": text}


def test_merge_keys_chain_and_combine():
    text = "a: &a {x: 1, y: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: *b}\nd: {<<: [{y: 4}, *b], z: 5}"
    values = parse_yaml(text, "a test")
    assert (values["c"], values["d"]) == ({"x": 3, "y": 2}, {"x": 3, "y": 4, "z": 5})


BAD_DOCUMENTS = {
    "alias_lists": (make_alias_chain("[1]", "[%s]"), "more than 1,000,000 values"),
    "alias_merges": (make_alias_chain("{x: 1}", "{<<: [%s]}"), "more than 1,000,000 values"),
    "recursive_mapping": ("prior: {kappa: &a {x: *a}}", "contains itself"),
    "recursive_merge": ("prior: &a {<<: *a}", "contains itself"),
    "many_keys": ("".join(f"k{index}: 1\n" for index in range(50_000)), "more than 5,000 keys"),
    "deep_lists": ("seed: " + "[" * 100_000, "more than 32 levels"),
    "deep_dotted_key": ("a." * 400 + "a: 1", "more than 32 levels"),
    "large_file": ("#" * 2_000_001, "larger than 2,000,000 bytes"),
    "bad_bool": ("seed: !!bool maybe", "'maybe' is not a valid bool"),
    "empty_int": ("seed: !!int ''", "not a valid int"),
    "long_int": ("seed: " + "9" * 5000, "not a valid int"),
    "set": ("seed: !!set {1}", "not valid YAML"),
    "list_as_key": ("? [a]\n: 1", "a key must be a name"),
    "unknown_version": ("%YAML 1.3\n---\nseed: 1", "not valid YAML"),
    "two_documents": ("seed: 1\n---\nseed: 2", "not valid YAML"),
    "twice_beside_a_merge": ("network: {<<: {layers: 1}, blocks: 1, blocks: 2}", "given twice"),
    "twice_by_a_dotted_key": ("training: {sigma: 1}\ntraining.sigma: 2", "'training.sigma' is given twice"),
    "yaml_1_1_boolean": ("problem: {arguments: {residual: no}}", "no is ambiguous"),
}


@pytest.mark.parametrize("name", BAD_DOCUMENTS)
def test_a_bad_document_is_rejected_with_its_cause(tmp_path, name):
    text, message = BAD_DOCUMENTS[name]
    (path := tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(mfnode.UserError, match=message):
        read_yaml(path)


def test_python_mappings_have_the_same_limits():
    recursive, shared = {}, [1]
    recursive["x"] = recursive
    for _ in range(12):
        shared = [shared] * 9
    many_keys = dict.fromkeys(map(str, range(50_000)), 1)
    for value, message in ((recursive, "contains itself"), (shared, "values"), (many_keys, "keys")):
        with pytest.raises(mfnode.UserError, match=rf"prior\.kappa.*{message}"):
            load_spec({"prior": {"kappa": value}})
        with pytest.raises(mfnode.UserError, match=message):
            Plan({"studies": [{"kind": "sweep", "key": "prior.kappa", "levels": [value]}]})


@settings(max_examples=80)
@given(VALUES)
def test_written_yaml_reads_back_equal_in_both_versions(value):
    line = dump_yaml(value, inline=True)
    assert "\n" not in line
    for text in (dump_yaml({"arguments": value}), f"arguments: {line}"):
        assert repr(parse_yaml(text, "a test")) == repr(yaml.safe_load(text)) == repr({"arguments": value})


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*"[]{}:,-?\n \"'|>#1a.", "&a ", "*a ", "<<: ", "!!int ", "!!map ", "!!float "]))
)
def test_any_text_gives_a_value_or_a_user_error(tokens):
    with contextlib.suppress(mfnode.UserError):
        parse_yaml("".join(tokens), "a test")
