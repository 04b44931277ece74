"""Networks that start from pretrained weights: their files, their frozen features, heads and planning."""
