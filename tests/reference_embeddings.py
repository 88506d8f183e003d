"""Run this, with the `bench` extra installed, to write the peers' embeddings of these examples."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_sample_images

PATH = Path(__file__).with_suffix(".npz")
IMAGE_NETWORK = "facebook/dinov2-small"
TEXT_NETWORKS = {
    "english": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
TEXTS = ["Where is my card?", "", " Grüße\taus Köln 😀\n", "今日は雨です", "one more word " * 200]


def images():
    """Wide, tall, and small and dark."""
    china, flower = load_sample_images().images
    return [china, flower[:, 200:451], flower[::13, ::20][:32, :32] // 2]


if __name__ == "__main__":
    from sentence_transformers import SentenceTransformer
    from transformers import AutoImageProcessor, AutoModel

    inputs = AutoImageProcessor.from_pretrained(IMAGE_NETWORK)(images(), return_tensors="pt")
    found = {"images": AutoModel.from_pretrained(IMAGE_NETWORK)(**inputs).pooler_output.detach()}
    found |= {name: SentenceTransformer(net).encode(TEXTS) for name, net in TEXT_NETWORKS.items()}
    np.savez(PATH, **{name: np.asarray(rows).astype(np.float16) for name, rows in found.items()})
