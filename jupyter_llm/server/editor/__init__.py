"""Help in the editor, for the Jupyter Server extension."""
