"""Write docs/python.md from the signatures and docstrings of what `mfnode` exports: python docs/interface.py"""

import inspect
import re
from pathlib import Path

import mfnode

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# Python reference

This page lists what `import mfnode` gives. `python docs/interface.py` writes it. [The library](library.md) and
[the tutorial](tutorial.md) teach by example.

```python
import mfnode

run = mfnode.train({"problem": {"dim": 1}, "training": {"time": 4}})
print(mfnode.certify(run).attrs["verdict"])
```

A spec is a mapping or a YAML file with [these keys](config.md#a-run-spec). A run is a file or a dataset, whole or
sliced. Bad input raises `mfnode.UserError`. Every function may be called from several threads."""
MEMBERS = {
    "Trainer": ("step", "s", "theta", "sigma", "drift", "cost"),
    "Problem": ("from_module",),
    "Scheme": ("step", "stable_step"),
    "Study": ("needs", "analyse", "transports"),
}
SUBCLASSED = ("Study", "Scheme", "UserError")


def arguments(function):
    """Its signature, without annotations or `self`."""
    given = (each for each in inspect.signature(function).parameters.values() if each.name != "self")
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))


def markdown(docstring):
    """`Args:` and `Returns:` blocks become a list and a paragraph."""
    text = re.sub(r"\n {8,}", " ", docstring or "")
    text = re.sub(r"^    ([\w, *]+): ", lambda found: f"- `{found[1]}`: ", text, flags=re.MULTILINE)
    return (
        text.replace("Args:\n", "")
        .replace("Returns:\n    ", "It returns: ")
        .replace("Attributes:\n", "")
        .replace("\n    ", "\n")
    )


def entry(name):
    value = getattr(mfnode, name)
    lines = [f"\n## `mfnode.{name}`\n"]
    if name not in SUBCLASSED:
        lines.append(f"`{name}{arguments(value)}`\n")
    lines.append(markdown(inspect.getdoc(value)))
    if name in MEMBERS:
        lines.append("\n| Member | |\n|---|---|")
    for member in MEMBERS.get(name, ()):
        found = getattr(value, member)
        call = arguments(found) if callable(found) else ""
        lines.append(f"| `{member}{call}` | {' '.join((inspect.getdoc(found) or '').split())} |")
    return lines


def reference():
    return "\n".join([INTRODUCTION, *(line for name in mfnode.__all__ for line in entry(name))]) + "\n"


FILES = {"docs/python.md": reference}

if __name__ == "__main__":
    (ROOT / "docs/python.md").write_text(reference())
