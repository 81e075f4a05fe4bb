"""Rows in the user's units: what they are, their categories, and their scaling."""
