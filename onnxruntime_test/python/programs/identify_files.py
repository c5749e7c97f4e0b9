"""Prints the type that Magika's model gives to each file, with its score."""

import json
import sys

from magika import Magika

results = Magika().identify_paths(sys.argv[1:])
print(json.dumps({f"{result.path.name}: {result.dl.label}": result.score for result in results}))
