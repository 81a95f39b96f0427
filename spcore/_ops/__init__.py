"""The public operations, each written once for every layout, device and array library."""
