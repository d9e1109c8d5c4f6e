"""Ways to score bags. AutoMIML blends those that are marked as candidates."""
