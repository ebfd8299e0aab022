"""The interop suite: bqferry and its sandbox against programs that others wrote."""
