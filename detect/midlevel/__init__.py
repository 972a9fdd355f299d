"""Mid-level Elements (Bansal, Shrivastava, Doersch and Gupta, 2015)."""
