"""HTTP front ends: the sidebar's handlers, and the gateway."""
