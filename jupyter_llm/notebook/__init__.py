"""The IPython front end: magics, cell output and widgets."""
