"""The `sam2` package's model, which is an independent implementation, on transformers' weights."""

from alround.inference.sam2.checkpoint import convert_weight_name


def load_sam2_package_model(model, size="t"):
    """Return the package's model of `size`, with the weights of a `transformers.Sam2Model`."""
    from sam2.build_sam import build_sam2

    package_model = build_sam2(f"configs/sam2.1/sam2.1_hiera_{size}.yaml", device="cpu")
    weights = model.state_dict()
    for index, row in enumerate(weights["prompt_encoder.point_embed.weight"]):
        weights[f"prompt_encoder.point_embeddings.{index}.weight"] = row[None]
    package_model.load_state_dict(
        {
            name: weights.get(convert_weight_name(name), initial_weight)
            for name, initial_weight in package_model.state_dict().items()
        }
    )
    return package_model
