"""The CPU kernels. ``spcore._cpu`` is their only entry."""
