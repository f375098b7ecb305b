import json
import re
import runpy

import jsonschema
import pytest
import yaml


@pytest.mark.parametrize("script", ["docs/generate.py", "docs/interface.py"])
def test_the_generated_files_are_current(root, script):
    for path, make in runpy.run_path(str(root / script))["FILES"].items():
        assert (root / path).read_text() == make(), f"run: python {script}"


def test_the_schema_accepts_the_shipped_configs_and_no_misspelling(root):
    schema = json.loads((root / "config/schema.json").read_text())
    for path in (root / "config").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"base": {"training": {"sigam": 1}}}, schema)


def test_every_link_leads_to_a_file(root):
    for page in [root / "README.md", *root.glob("docs/*.md"), *root.glob("[cd][oa]*/README.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
