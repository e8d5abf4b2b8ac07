"""Finding, planning, starting and retiring workers."""
