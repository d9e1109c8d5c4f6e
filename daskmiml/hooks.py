"""What `Bags` asks of the readers, which lie above it. The package supplies it when it is imported."""

from collections.abc import Callable
from typing import Any

read: Callable[..., Any]
