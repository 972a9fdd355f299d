"""Drawing boxes, masks and captions on pictures."""
