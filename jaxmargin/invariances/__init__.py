"""Changes of a row that keep its label: of images, of signals, and a user's own."""
