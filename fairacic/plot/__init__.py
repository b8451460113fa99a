"""Figures. Each function takes an Axes, or makes one, and returns it."""
