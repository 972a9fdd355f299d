"""Adaptive Region Pooling (Tsai, Hamsici and Yang, CVPR 2015)."""
