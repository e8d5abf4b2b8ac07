"""The objects that users hold: sessions, models, replies and conversations."""
