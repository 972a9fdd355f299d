"""Explainable part-based object detectors."""
