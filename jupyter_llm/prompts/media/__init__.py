"""Turns whatever a user has for an image into what a model is sent."""
