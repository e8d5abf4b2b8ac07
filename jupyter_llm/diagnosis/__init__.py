"""The doctor: checks of the machine, joined with those of files and logs."""
