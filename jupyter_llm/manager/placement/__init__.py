"""Deciding which devices get which layers."""
