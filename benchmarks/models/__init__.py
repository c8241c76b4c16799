"""The models of `workloads/models.py` as the peers write them. The tests use the PyTorch ones as twins."""
