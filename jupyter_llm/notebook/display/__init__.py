"""What a cell shows while it runs, and keeps when it is saved."""
