"""Write docs/config.md and config/schema.json from the models: python docs/generate.py"""

import json
from pathlib import Path

from pydantic import TypeAdapter

from mfnode import problems
from mfnode.pipeline.config import Config
from mfnode.spec import Spec
from mfnode.spec.problem import keys_of
from mfnode.spec.section import Section
from mfnode.studies import kinds
from mfnode.studies.base import Study

ROOT = Path(__file__).parents[1]
INTRODUCTION = (ROOT / "docs/config.md.in").read_text()
WORDS = {
    "integer": "whole number",
    "number": "number",
    "string": "text",
    "boolean": "`true` or `false`",
    "null": "`null`",
}
SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def format_limit(limit):
    return f"{limit:,.20g}" if 1 <= abs(limit) < 1e20 else f"{limit:g}"


def allowed(schema):
    """The values that a key's JSON Schema admits, in words."""
    if "anyOf" in schema:
        return "; ".join(dict.fromkeys(map(allowed, schema["anyOf"])))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum", [schema.get("const")]))
    if schema.get("type") == "array":
        return f"list of ({allowed(schema['items'])})" if schema.get("items") else "list"
    if schema.get("type") == "object":
        inner = schema.get("additionalProperties")
        return f"mapping to ({allowed(inner)})" if isinstance(inner, dict) and inner else "mapping"
    limits = [f"{sign} {format_limit(schema[key])}" for key, sign in SIGNS.items() if key in schema]
    return " ".join([WORDS.get(schema.get("type"), "any value"), " and ".join(limits)]).strip()


def table(title, model, skip=()):
    lines = [f"\n### {title}\n", " ".join(model.__doc__.split()), ""]
    rows, schemas = [], model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        if name in ("kind", "problem", *skip) or isinstance(field.default, Section):
            continue
        default = (
            "required"
            if field.is_required()
            else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
        )
        default = "" if name in ("studies", "name") else default
        key, meaning = field.alias or name, " ".join(field.description.replace("|", "&#124;").split())
        rows.append(f"| `{key}` | {default} | {allowed(schemas[key])} | {meaning} |")
    return lines + ["| Key | Default | Allowed | Meaning |", "|---|---|---|---|"] * bool(rows) + rows


def reference():
    lines = [
        INTRODUCTION,
        "## The config",
        *table("Top level", Config),
        "\n## A run spec",
        *table("Top level", Spec),
    ]
    for name, field in Spec.model_fields.items():
        if name != "problem" and isinstance(field.default, Section):
            lines += table(f"`{name}`", type(field.default))
    lines.append("\n## Problems")
    for kind in problems.kinds():
        lines += table(f"`problem.kind: {kind}`", keys_of(kind))
    lines += ["\n## Studies", *table("Every study", Study)]
    for kind, model in kinds().items():
        lines += table(f"`kind: {kind}`", model, skip=Study.model_fields)
    return "\n".join(lines).rstrip() + "\n"


def schema():
    spec = TypeAdapter(Spec).json_schema()
    definitions = {**spec.pop("$defs"), "Spec": {**spec, "patternProperties": {r"\.": {}}}}
    for definition in definitions.values():
        definition.pop("required", None)
    of_each_kind = [keys_of(kind).model_json_schema() | {"required": []} for kind in problems.kinds()]
    definitions["Spec"]["properties"]["problem"] = {"anyOf": of_each_kind}  # without a kind, several match
    del definitions["ProblemKeys"]
    link, studies = {"$ref": "#/$defs/Spec"}, []
    for kind, model in kinds().items():
        study = model.model_json_schema()
        study["properties"] |= {"kind": {"const": kind}, "set": link}
        studies.append({**study, "required": ["kind"]})
    own = Study.model_json_schema() | {"additionalProperties": True, "required": ["kind"]}
    own["properties"] |= {"kind": {"type": "string", "pattern": r"\.py:\w+$"}, "set": link}
    studies.append(own)
    whole = Config.model_json_schema()
    whole["properties"]["base"] |= link
    whole["properties"]["regimes"]["additionalProperties"] = link
    whole["properties"]["studies"]["items"] = {"oneOf": studies}
    return json.dumps({**whole, "$defs": definitions}, indent=1) + "\n"


FILES = {"docs/config.md": reference, "config/schema.json": schema}

if __name__ == "__main__":
    for path, make in FILES.items():
        (ROOT / path).write_text(make())
