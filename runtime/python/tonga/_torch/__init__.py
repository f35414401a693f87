"""PyTorch programs as StableHLO. docs/internals/pytorch.md explains the route."""
