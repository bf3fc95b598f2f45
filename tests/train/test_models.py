import pytest
import torch
from torch.nn import functional

from dhpv.train.models import embed_by_looks


@pytest.mark.parametrize("size", [2, 3, 5])
def test_words_that_look_alike_start_out_alike(size):
    looks = functional.normalize(torch.tensor([[1, 0, 0], [1, 0.1, 0], [0, 0, 1], [0, 0.1, 1]]))
    embeddings = torch.randn(4, size, generator=torch.Generator().manual_seed(0)) / 5
    embed_by_looks(embeddings, looks)
    cosines = embeddings @ embeddings.T
    torch.testing.assert_close(cosines.diagonal(), torch.ones(4))
    assert cosines.fill_diagonal_(-1).argmax(1).tolist() == [1, 0, 3, 2]
