"""Downloads the default models and those named as arguments, so that the tests can run offline."""

import sys

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from alround_specs.models import Embedding, SaSource

disable_progress_bars()
for model in SaSource().model, Embedding().model, *sys.argv[1:]:
    snapshot_download(model, allow_patterns=["*.json", "*.safetensors"])
