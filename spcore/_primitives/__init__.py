"""The few operations that have kernels. They are closed under differentiation."""
