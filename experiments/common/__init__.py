"""What the scripts share: flags, jobs, run folders and the training loop."""
