"""Parameters: schema, file formats and validation."""
