"""The benchmark: `python3 -m bench`. docs/performance.md describes its method."""
