"""The ResNet of Chizat, The Hidden Width of Deep ResNets (2025), arXiv:2509.10167."""
