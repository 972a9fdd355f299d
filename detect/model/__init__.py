"""The detector and the parts that both methods share. Nothing here knows of training."""
