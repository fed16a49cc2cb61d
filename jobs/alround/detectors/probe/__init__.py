"""`probe`: a small head on the cached embeddings, trained from scratch in each round."""
