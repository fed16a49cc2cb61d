"""The neural networks: arrays in, arrays out, with no project I/O."""
