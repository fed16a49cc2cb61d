"""The ALRound controller. Start reading at `reconcile.py`."""
