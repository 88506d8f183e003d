"""What the softmax and sigmoid classifiers share: one affine layer, its decay and its training."""
