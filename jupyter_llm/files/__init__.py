"""Finding, reading, checking, downloading and converting model files."""
