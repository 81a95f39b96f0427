"""Row blocks on MPI ranks. ``spcore.mpi`` is the public face."""
