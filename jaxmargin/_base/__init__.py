"""What every room shares: arrays, containers, compiling, padding and seeded draws."""
