"""Object proposals with masks, by selective search (Uijlings et al., IJCV 2013)."""

from detect.proposals.regions import selective_search

__all__ = ["selective_search"]
