"""Files that are not SAM2 checkpoints."""

from types import SimpleNamespace

import pytest
import torch

from alround.errors import InputError
from alround.inference.sam2.checkpoint import load_checkpoint


@pytest.mark.parametrize(
    ("saved", "message"),
    [({"model": SimpleNamespace()}, "could run code"), ({"a": torch.ones(1)}, "not a SAM 2")],
)
def test_load_checkpoint_rejects_other_files(tmp_path, saved, message):
    torch.save(saved, tmp_path / "a.pt")
    with pytest.raises(InputError, match=message):
        load_checkpoint(str(tmp_path / "a.pt"))
