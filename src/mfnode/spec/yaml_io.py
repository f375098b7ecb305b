"""The one reader and writer of YAML: spec files, config files, and `--config` and `--set` values.

Text is read as YAML 1.2 with merge keys, and gives only the types of JSON.
"""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.spec.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_MAPPING_KEYS, Entries, check_limits

_TAG = "tag:yaml.org,2002:"
_JSON_TAGS = [f"{_TAG}{name}" for name in ("null", "bool", "int", "float", "str", "seq", "map")]
# Text in YAML 1.2, but a boolean in YAML 1.1 or a null in Python. The user's function would take it for true.
_AMBIGUOUS_TEXT = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|None")
_UNTYPED_KEYS = {"arguments", "levels"}  # no schema checks the values below them


def _make_error(node: Any, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


class _Composer(Composer):
    """Stops at the first node that exceeds a limit, without parsing the rest of the text."""

    nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.nesting > MAX_DEPTH:
            raise _make_error(parent, f"it is nested more than {MAX_DEPTH} levels deep")
        if isinstance(parent, MappingNode) and len(parent.value) >= MAX_MAPPING_KEYS:
            raise _make_error(parent, f"a mapping has more than {MAX_MAPPING_KEYS:,} keys")
        self.nesting += 1
        node = super().compose_node(parent, index)
        self.nesting -= 1
        return node


class _Resolver(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """Return the tag of a node. ruamel.yaml misses the floats of YAML 1.2 that are written as .5e1."""
        is_float = kind is ScalarNode and implicit[0] and re.fullmatch(r"[-+]?\.[0-9]+[eE][0-9]+", value)
        return super().resolve(kind, "0.0" if is_float else value, implicit)


class _Constructor(SafeConstructor):
    yaml_constructors: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        **{tag: SafeConstructor.yaml_constructors[tag] for tag in _JSON_TAGS},
        # ruamel.yaml resolves dates and `=`, which the core schema of YAML 1.2 reads as text.
        **dict.fromkeys((f"{_TAG}timestamp", f"{_TAG}value"), SafeConstructor.construct_yaml_str),
        None: SafeConstructor.construct_undefined,
    }

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError, AttributeError):  # such as `!!bool maybe`
            problem = f"{node.value!r:.60} is not a valid {node.tag.removeprefix(_TAG)}. Put text in quotes"
            raise _make_error(node, problem) from None


class _Representer(SafeRepresenter):
    """Writes what YAML 1.1 reads equally, since Snakemake and users' scripts read our files with PyYAML."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        is_plain = re.fullmatch(r"(\.*/|[A-Za-z_])[\w./-]*", text) and not _AMBIGUOUS_TEXT.fullmatch(text)
        return self.represent_scalar(f"{_TAG}str", text, style=None if is_plain else '"')

    def represent_number(self, number: float) -> ScalarNode:
        node = self.represent_float(number)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)
        return node


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_number)


def _list_entries(node: Node) -> Entries:
    if not isinstance(node, MappingNode):
        return [(None, item) for item in node.value] if isinstance(node, SequenceNode) else []
    for key, _ in node.value:
        if not isinstance(key, ScalarNode):
            raise _make_error(key, "a key must be a name, not a list or a mapping")
    return [(key.value, item) for key, item in node.value]


def _iterate_leaves(node: Node, path: str) -> Iterator[tuple[str, Node]]:
    """Yield the dotted key and the node of each value that `node` sets itself, and not by a merge key."""
    if not isinstance(node, MappingNode):
        yield path, node
        return
    for key, item in node.value:
        if key.tag != f"{_TAG}merge":
            yield from _iterate_leaves(item, f"{path}.{key.value}".removeprefix("."))


def _check_nodes(node: Node, is_untyped: bool, visited: set[tuple[int, bool]]) -> None:
    """Reject a key that is given twice, in nested or dotted form, and ambiguous text in an untyped value."""
    if (id(node), is_untyped) in visited:
        return
    visited.add((id(node), is_untyped))
    if (
        isinstance(node, ScalarNode)
        and is_untyped
        and not node.style
        and _AMBIGUOUS_TEXT.fullmatch(node.value)
    ):
        raise _make_error(
            node, f"{node.value} is ambiguous. Write true, false or null, or put text in quotes"
        )
    if isinstance(node, MappingNode):
        for pairs in (((key.value, key) for key, _ in node.value), _iterate_leaves(node, "")):
            names: set[str] = set()
            for name, item in pairs:
                if name in names:
                    raise _make_error(item, f"the key {name!r} is given twice")
                names.add(name)
    for key, item in _list_entries(node):
        _check_nodes(item, is_untyped or _is_untyped(key or ""), visited)


def _is_untyped(key: str) -> bool:
    return not _UNTYPED_KEYS.isdisjoint(key.split("."))


def parse_yaml(text: str | bytes, source: str, key: str = "") -> Any:
    """Return the value of one YAML document.

    Args:
        text: the document.
        source: the file or option that `text` came from, for error messages.
        key: the dotted key that `text` is the value of, if it is not a whole file.
    """
    if len(text) > MAX_FILE_BYTES:
        raise UserError(
            f"{source} is larger than {MAX_FILE_BYTES:,} bytes. Give a spec or config, with any data in its own file."
        )
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Composer, yaml.Constructor = _Resolver, _Composer, _Constructor
    yaml.composer.warn_double_anchors = False  # YAML lets a later anchor take an earlier one's name
    stream = io.BytesIO(text) if isinstance(text, bytes) else io.StringIO(text)
    stream.name = source
    try:
        if (node := yaml.compose(stream)) is None:
            return None
        check_limits(node, _list_entries)
        _check_nodes(node, _is_untyped(key), set())
        return yaml.constructor.construct_document(node)
    # ruamel.yaml raises the last three for an unknown %YAML version and for an escape beyond Unicode.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise UserError(f"{source} is not valid YAML. Correct it where shown:\n{error}") from None
    except UserError as error:
        raise UserError(f"in {source}: {error}") from None


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the mapping in the file `path`. An empty file gives an empty mapping."""
    try:
        with resolve_path(path).open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from None
    content = parse_yaml(text, str(path))
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold keys and values, such as `seed: 0`.")
    return content or {}


def parse_assignments(assignments: Iterable[str], option: str = "--set") -> dict[str, Any]:
    """Return the keys and the typed values of the `KEY=VALUE` arguments that were given to `option`."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise UserError(f"{option} {assignment}: give KEY=VALUE, as in --set network.particles=64.")
        if key in values:
            raise UserError(f"{option} {key}: is given twice. Give it once.")
        # These cannot begin a YAML value, or would lose text to a comment: %d/%m/%Y, a comma, ***, #N/A, Lot #2
        is_text = text in ("-", "?") or re.match(r"""[%,*@`#]|[^'"[{\n][^\n]*\s#[^\n]*$""", text)
        values[key] = text if is_text else parse_yaml(text, f"{option} {key}", key)
    return values


def dump_yaml(value: Any, *, inline: bool = False) -> str:
    """Return YAML text that `parse_yaml` reads as `value`. With `inline` it is one line, in flow style."""
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width = _Representer, sys.maxsize
    yaml.default_flow_style = True if inline else None
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump({"_": value} if inline else value, stream)
    return stream.getvalue().strip().removeprefix("{_: ").removesuffix("}") if inline else stream.getvalue()
