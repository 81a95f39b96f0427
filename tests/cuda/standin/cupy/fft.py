"""The least that array-api-compat imports. spcore uses none of it."""

__all__ = []
