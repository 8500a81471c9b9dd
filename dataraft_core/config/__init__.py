"""Projects: definitions from a YAML or Python file."""
