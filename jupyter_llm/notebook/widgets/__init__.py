"""The picker, the monitor and the token explorer."""
