"""The work that Brine hands to the installed Salt."""

from typing import Any, Dict

Opts = Dict[str, Any]
"""Salt's options."""

Load = Dict[str, Any]
"""The fields of a request."""
