"""From data to a trained model, for any learner."""
