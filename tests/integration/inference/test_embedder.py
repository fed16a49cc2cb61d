"""On-demand embeddings, on the real weights."""

import numpy as np
import pytest
import torch

from alround.arrays import normalise_l2
from alround.compute.proposal_workers import count_cells_per_token
from alround.errors import AlroundError
from alround.inference.embedder import Embedder
from alround.inference.hardware import (
    CPU_PARAMETERS,
)
from alround.inference.proposer import Proposer
from testkit.inference import (
    CPU,
    STATIC_PARAMETERS,
    build_requests,
    propose_one,
)
from testkit.models import get_default_config, load_forest_image
from testkit.seeded import generate_tile

IMAGE = load_forest_image(200, 160)


@pytest.fixture(scope="module")
def precomputed():
    return propose_one(Proposer(get_default_config(), CPU), IMAGE)


@pytest.mark.parametrize("parameters", [CPU_PARAMETERS, STATIC_PARAMETERS])
def test_on_demand_embeddings_match_precomputed_embeddings(precomputed, parameters):
    proposals, masks = precomputed
    embedder = Embedder(get_default_config().embedding, CPU, parameters)
    (output,) = embedder.run(build_requests([IMAGE], [count_cells_per_token(masks)]))
    (embeddings,), (tile_embedding,) = output.arrays
    assert tile_embedding == pytest.approx(proposals.tile_embedding, abs=1e-4)
    assert (normalise_l2(embeddings) * normalise_l2(proposals.embeddings)).sum(axis=1).min() > 0.999


def test_embedder_raises_error_on_non_finite_output():
    embedder = Embedder(get_default_config().embedding, CPU)
    embedder._extractor.layers[0].scale1.data[0] = torch.inf
    requests = build_requests([generate_tile(16, 16)], [np.ones((1, 2, 2), np.uint8)])
    with pytest.raises(AlroundError, match=r"spec\.embedding\.model gave NaN"):
        list(embedder.run(requests))
