"""Imports annotators' label files as labelled regions of scenes, and tracks each tile's state.

An import runs `files` (fetch), `formats.readers` (parse), `matching` (convert to scene pixels) and
`review`, in that order. `importer` drives it, and `ledger` combines the results of all imports.
"""
