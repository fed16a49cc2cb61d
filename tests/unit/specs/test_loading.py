import subprocess
import sys
import time

import pytest
import yaml

from alround_specs.loading import SpecError, load_spec_file
from alround_specs.round import ALRound
from testkit.command import run_alround
from testkit.factories import make_document, write_spec_file

VALID_YAML = yaml.safe_dump(make_document(classes=["forêt"]), allow_unicode=True)
CAMPAIGN_YAML = "apiVersion: alround.io/v1alpha1\nkind: ALCampaign\nmetadata: {name: a}\nspec:\n"


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"budget": {"tile": 3}}, "spec.budget.tile: unknown field; did you mean 'tiles'?"),
        ({"archive": {"uri": "a", "tile_size": 512}}, "did you mean 'tileSize'?"),
        ({"labels": [{"uri": "a", "x": 1}]}, "spec.labels[0].x: unknown field; use one of uri"),
        ({"budget": {}}, "spec.budget.tiles: is required"),
        ({"budget": {"tiles": -1}}, "spec.budget.tiles: should be greater than or equal to 0"),
        ({"budget": {"tiles": True}}, "spec.budget.tiles: should be a valid integer"),
        ({"budget": 5}, "spec.budget: should be a mapping"),
        ({"archive": {"uri": "a", "tileSize": 256, "overlap": 200}}, "at most half of tileSize"),
        ({"archive": {"uri": "a", "bands": [1, 2]}}, "one or three bands"),
        ({"classes": [False]}, "spec.classes[0]: should be a string, but YAML parsed it as False"),
        ({"classes": ["Ship", "ship "]}, "classes must be unique"),
        ({"classes": ["Unclassified"]}, "the reserved name 'unclassified'"),
        ({"project": "ftp://host/x"}, "spec.project: must be a path, or an s3://, gs:// or az://"),
        ({"project": "az://container@account/x"}, "must have a valid bucket name"),
        ({"project": "az://container/x?sv=1&sig=hunter2"}, "must not contain credentials"),
        ({"archive": {"uri": "https://a/b?X-Goog-Signature=hunter2"}}, "not contain credentials"),
        ({"project": "s3://key:hunter2/x@bucket/x"}, "must not contain credentials"),
        ({"selection": {"strategy": "best"}}, "spec.selection.strategy: should be 'auto'"),
        ({"compute": {"headPod": {"labels": {"a": "b c"}}}}, "labels.a: must contain only letters"),
        ({"compute": {"fallbackWorkerPod": {"label": {}}}}, "did you mean 'labels'?"),
        ({"compute": {"minWorkers": 2}}, "at most workers, which is 1 unless it is set"),
        ({"after": "one"}, "spec.after must differ from metadata.name"),
        ({"after": "../up"}, "spec.after: must contain only lower-case letters"),
    ],
)
def test_load_spec_file_reports_invalid_field_in_one_line(tmp_path, fields, expected_message):
    path = write_spec_file(tmp_path, **fields)
    with pytest.raises(SpecError) as error:
        load_spec_file(path)
    (line,) = str(error.value).splitlines()
    assert line.startswith(f"{path}: ")
    assert expected_message in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "contains no ALRound"),
        (b"spec: [", "not valid YAML"),
        (b"a:\n\tb: 1", "line 2"),
        (b'uri: "C:\\Users"', "in single quotes"),
        (f"{VALID_YAML}after: zero\n".encode(), "after: is a field of spec"),
        (f"{CAMPAIGN_YAML}  project: p".encode(), "project: is a field of spec.template.spec"),
        (f"{CAMPAIGN_YAML}  template: {{cache: c}}".encode(), "is a field of spec.template.spec"),
        (f"{CAMPAIGN_YAML}  schedule: 0 3 1".encode(), "spec.schedule: must be five cron fields"),
        (b"kind: Campaign", "kind: should be 'ALRound' or 'ALCampaign'"),
        (b"- 1", "should be a mapping"),
        (f"{VALID_YAML}kind: ALRound\n".encode(), "duplicate key 'kind'"),
        (f"{VALID_YAML}---\n{VALID_YAML}".encode(), "duplicate round name 'one'"),
        (VALID_YAML.encode("cp1252"), "save it as UTF-8"),
        pytest.param(b"#" * 1_000_001, "exceeds the spec size limit", id="oversized"),
    ],
)
def test_load_spec_file_reports_invalid_file(tmp_path, content, expected_message):
    path = tmp_path / "a.yaml"
    path.write_bytes(content)
    with pytest.raises(SpecError, match=expected_message):
        load_spec_file(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_spec_file_accepts_windows_encodings(tmp_path, encoding):
    path = tmp_path / "a.yaml"
    path.write_text(f"---\n{VALID_YAML}---\n", encoding, newline="\r\n")
    assert load_spec_file(path).resources == [ALRound.model_validate(yaml.safe_load(VALID_YAML))]


@pytest.mark.parametrize("command", ["run", "validate"])
def test_command_exits_2_without_output_files_for_invalid_spec(tmp_path, command):
    path = write_spec_file(tmp_path, budget={"tile": 3})
    result = run_alround(command, path, exit_code=2)
    assert result.stderr == f"{path}: spec.budget.tile: unknown field; did you mean 'tiles'?\n"
    assert list(tmp_path.iterdir()) == [path]


def test_validate_command_imports_no_numerical_or_storage_package(tmp_path):
    path = write_spec_file(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "alround", "validate", path]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "pydantic" in modules
    assert not {"torch", "ray", "numpy", "fsspec"} & set(modules)


def test_load_spec_file_refuses_many_unknown_keys_within_a_second(tmp_path):
    path = write_spec_file(tmp_path, **{f"alias{index}": "ship" for index in range(900)})
    start_seconds = time.process_time()
    with pytest.raises(SpecError, match=r"(?s)spec\.alias0: unknown field.*and 850 more error"):
        load_spec_file(path)
    assert time.process_time() - start_seconds < 1


def test_load_spec_file_parses_exponent_without_decimal_point(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(f"{VALID_YAML}  detector: {{learningRate: 5e-5}}\n", encoding="utf-8")
    assert load_spec_file(path).resources[0].spec.detector.learning_rate == 0.00005
