"""The files of a pretrained model, from a folder or the Hugging Face Hub. None of them is run."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from jstl.runtime import activity
from jstl.runtime.aliases import Json

_PATIENCE = 10  # seconds to wait for the Hub's first answer
WEIGHTS = "model.safetensors"


class Unreachable(ConnectionError):
    """A file is not in the cache, and cannot be downloaded now."""


@dataclass(frozen=True)
class Files:
    """
    Attributes:
        name: A folder, or a model on the Hub.
        is_public: Whether to keep the user's Hub token out of the requests.
    """

    name: str
    is_public: bool = False

    def find(self, file: str) -> Path | None:
        """The file, downloaded unless that has been done before; None if the model has none."""
        folder = Path(self.name).expanduser()
        if folder.is_dir():
            return folder / file if (folder / file).is_file() else None
        if folder.exists() or self.name.startswith((".", "~")) or os.path.isabs(self.name):
            raise FileNotFoundError(f"{self.name} is not a folder that holds a pretrained model")
        from huggingface_hub import try_to_load_from_cache  # slow to import

        if (cached := try_to_load_from_cache(self.name, file)) is None:
            return self._download(file)
        return Path(cached) if isinstance(cached, str) else None  # or it is known to be absent

    def require(self, file: str) -> Path:
        if not (path := self.find(file)):
            why = "; jstl loads no other format, as those can run code" if file == WEIGHTS else ""
            raise ValueError(f"the pretrained model {self.name!r} has no {file}{why}")
        return path

    def json(self, file: str, *, is_optional: bool = False) -> Json:
        if not (path := self.find(file) if is_optional else self.require(file)):
            return {}
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None

    @cached_property
    def config(self) -> dict[str, Json]:
        return self.json("config.json")

    def weights(self) -> dict[str, np.ndarray]:
        """By the names of a bare network, also if the file holds one with a head on top."""
        import safetensors.numpy

        try:
            arrays = safetensors.numpy.load_file(path := self.require(WEIGHTS))
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is cut short or damaged: {error}") from None
        prefix = f"{self.config['model_type']}."
        return {
            name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): array
            for name, array in arrays.items()
        }

    def require_settings(self, found: dict[str, Json], **supported: Json) -> None:
        """Refuse a variant that would otherwise be computed wrongly. An absent setting is usual."""
        for name, value in supported.items():
            if found.get(name, value) != value:
                raise self.unsupported(f"{name}={found[name]!r}")

    def unsupported(self, what: str) -> ValueError:
        return ValueError(f"the pretrained model {self.name!r} has {what}, which jstl cannot run")

    def _download(self, file: str) -> Path | None:
        import huggingface_hub as hub
        from huggingface_hub import errors

        token = False if self.is_public else None
        try:
            # Unlike a download, this gives up at once if the Hub cannot be reached.
            url = hub.hf_hub_url(self.name, "config.json")
            hub.get_hf_file_metadata(url, token=token, timeout=_PATIENCE)
            activity.begin(f"downloading {file} of {self.name}")
            return Path(hub.hf_hub_download(self.name, file, token=token))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.OfflineModeIsEnabled:
            cause = "HF_HUB_OFFLINE is set"
        except errors.RepositoryNotFoundError:
            cause = "the Hub has no such model, or it needs a token"
        except Exception as error:  # each version of the client has its own HTTP library's errors
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Unreachable(f"{self.name} cannot be downloaded ({cause})")
