"""Predictions as labels to correct, in the formats of labelling tools."""
