"""`transformers`: a detector that is fine-tuned from round to round, and run by model actors."""
