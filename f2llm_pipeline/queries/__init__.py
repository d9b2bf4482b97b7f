"""Measuring and comparing queries."""
