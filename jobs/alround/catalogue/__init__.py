"""Lists an archive from directories, STAC and tables, then filters, tiles and stratifies it."""
