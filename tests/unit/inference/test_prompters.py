"""Box prompters that need no real weights."""

import pytest
import torch
import transformers

from alround.errors import InputError
from alround.inference.config import PrompterConfig
from alround.inference.prompters import load_prompter
from alround.inference.revisions import ModelRef
from testkit.inference import CPU, run_box_prompter
from testkit.seeded import generate_tile


@torch.inference_mode()
def test_owlv2_prompts_use_objectness(tmp_path):
    tower_config = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Owlv2Config(
        text_config=tower_config, vision_config=tower_config | {"image_size": 64}, projection_dim=16
    )
    processor = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    model = transformers.Owlv2ForObjectDetection(config).eval()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    rgb = generate_tile(200, 160).rgb.copy()
    proposals = run_box_prompter(ModelRef(str(tmp_path), ""), [rgb[::-1], rgb])[1]
    output = model(torch.ones(1, 2, dtype=torch.long), **processor(rgb, return_tensors="pt"))
    assert proposals[:, 4] == pytest.approx(output.objectness_logits[0].sigmoid().numpy(), abs=1e-5)
    assert (proposals[:, :2] + proposals[:, 2:4]) / 2 == pytest.approx(
        200 * output.pred_boxes[0, :, :2].numpy(), abs=0.01
    )


def test_upn_without_chatrex_raises_input_error():
    with pytest.raises(InputError, match="needs ChatRex"):
        load_prompter(PrompterConfig("upn", ModelRef("/upn.pth", ""), "coarse"), CPU.device)
