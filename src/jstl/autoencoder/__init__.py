"""The sparse autoencoder of Stanford's UFLDL tutorial, and its ReLU and top-k successors."""

from jstl.autoencoder.diagnosis import health
from jstl.autoencoder.fitting import fit
from jstl.autoencoder.layers import Params, decode, encode, init
from jstl.autoencoder.objective import loss

__all__ = ["Params", "decode", "encode", "fit", "health", "init", "loss"]
