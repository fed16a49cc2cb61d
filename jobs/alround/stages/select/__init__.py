"""Stage 6: select the batch, and build its log entry."""
