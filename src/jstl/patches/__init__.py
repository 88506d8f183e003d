"""Features of images from an autoencoder of their patches, by convolution and pooling."""

from jstl.patches.encoding import Layer, Params, encode

__all__ = ["Layer", "Params", "encode"]
