"""Each injected fault ends in the baseline round's result, or in one error message.

This is a package so that its modules can share one Ray cluster, which stops after the last of them.
"""
