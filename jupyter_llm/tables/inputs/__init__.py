"""From a table and a template to each row's request."""
