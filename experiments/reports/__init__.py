"""What the scripts measure, print and draw once training is over."""
