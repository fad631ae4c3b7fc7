"""The steps of scripts/check_arm, each of which is run as a module."""
