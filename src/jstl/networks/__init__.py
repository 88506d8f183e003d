"""Pretrained networks as pure functions: DINOv2 for images and BERT for texts."""
