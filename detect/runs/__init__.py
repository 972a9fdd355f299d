"""What the commands do, given objects that `detect.cli` has built from the config."""
