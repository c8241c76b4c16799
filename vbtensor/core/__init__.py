"""The engine: what a tensor holds, the tape, and how a kernel is called. It knows no op."""
