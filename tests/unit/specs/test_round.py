"""The resources' models, and the files and examples that must agree with them."""

import json
import re

import jsonschema
import pytest
import yaml

from alround_specs.campaign import ALCampaign
from alround_specs.round import ALRound
from scripts.generate import ROOT, generate_files


def test_generated_files_are_up_to_date():
    stale_paths = [
        path for path, text in generate_files().items() if path.read_text("utf-8") != text
    ]
    assert not stale_paths, "run `make generate`"


@pytest.mark.parametrize("resource_model", [ALRound, ALCampaign])
def test_every_field_has_description(resource_model):
    schema = resource_model.model_json_schema()
    for model in [schema, *schema["$defs"].values()]:
        assert all(field.get("description") for field in model["properties"].values()), model


@pytest.mark.parametrize(
    ("model", "example_pattern"), [(ALRound, "*.yaml"), (ALCampaign, "campaigns/*.yaml")]
)
def test_documented_and_example_specs_pass_model_and_json_schema(model, example_pattern):
    kind = model.__name__
    schema = json.loads((ROOT / f"specs/schema/{kind.lower()}.schema.json").read_text())
    pages = [path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]]
    code_blocks = re.findall(r"```yaml\n(.*?)```", "".join(pages), re.S)
    documented_specs = [text for text in code_blocks if f"kind: {kind}\n" in text]
    example_specs = [path.read_text() for path in ROOT.glob(f"specs/examples/{example_pattern}")]
    assert documented_specs
    assert example_specs
    for text in documented_specs + example_specs:
        for document in yaml.safe_load_all(text):
            model.model_validate(document)
            jsonschema.validate(document, schema)
