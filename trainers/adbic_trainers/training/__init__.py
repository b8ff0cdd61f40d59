"""Training a backbone, in torch."""
