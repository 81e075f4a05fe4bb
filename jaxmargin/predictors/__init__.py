"""Trained models, with what it takes to use them on rows in the user's units."""
