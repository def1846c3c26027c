"""Checks each file that is named against CycloneDX's own schema."""

import sys
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

for name in sys.argv[1:]:
    if problem := JsonStrictValidator(SchemaVersion.V1_5).validate_str(Path(name).read_text()):
        sys.exit(f"error: {name} is not valid CycloneDX: {problem}")
