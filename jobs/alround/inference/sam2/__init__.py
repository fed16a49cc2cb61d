"""SAM2 on the weights of a `transformers.Sam2Model`, for batches of padded tiles."""
