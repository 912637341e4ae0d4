"""Failure suites."""
