"""Benchmarks and the soak. They share the tests' kernels, hosts and helpers."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
