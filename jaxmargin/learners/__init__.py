"""The library's learners."""
