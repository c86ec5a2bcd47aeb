"""Byway's library, headers and tools. This package's folder is a prefix: bin/, include/, lib/."""

from pathlib import Path

PREFIX = Path(__file__).resolve().parent
