"""What both methods share: scenes, stages and their cache, and the trained model."""
