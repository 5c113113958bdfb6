"""Texts as unit vectors."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from trl_coverage.compat.products import quick_products
from trl_coverage.errors import SetupError

from .loading import ModelMissing, loading
from .remembered import Remembered
from .vocabulary import Vocabulary

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SPARE_TOKENS = 8  # for the special ones, and a word that is cut in two
LONGEST_WINDOW = 8192


class Embedder:
    """Reads the whole of each text. One that is too long for the model gets the mean vector of its parts."""

    def __init__(self, name: str, device: str | None = None) -> None:
        from sentence_transformers import SentenceTransformer  # slow to import, and most jobs never embed

        self.name, self.device, self._known = name, device, Remembered[str, NDArray]()
        with loading("embedding", name):
            self._model = SentenceTransformer(name, device=device)
        tokenizer = self._model.tokenizer
        self.vocabulary = Vocabulary(getattr(tokenizer, "backend_tokenizer", tokenizer))
        self._window = min(self._model.max_seq_length or LONGEST_WINDOW, LONGEST_WINDOW) - SPARE_TOKENS

    def __call__(self, texts: Sequence[str]) -> NDArray:
        return np.array(self._known.of(texts, self._vectors), dtype="float32")

    def _vectors(self, texts: list[str]) -> list[NDArray]:
        parts = {text: self.vocabulary.split(text, self._window) for text in texts}
        distinct = list(dict.fromkeys(part for own in parts.values() for part in own))  # copies get the same vector
        with quick_products(self._model.device):
            encoded = self._model.encode(distinct, normalize_embeddings=True, show_progress_bar=False)
        vectors = dict(zip(distinct, encoded, strict=True))
        means = normalize([np.mean([vectors[part] for part in parts[text]], axis=0) for text in texts])
        return [each.astype("float32") for each in means]  # copies, so that one row does not keep its whole batch

    def identity(self) -> str:
        """The same for the same weights, under any name and in any folder."""
        digest = hashlib.sha256(str(self._window).encode())
        for weights in self._model.parameters():
            digest.update(weights.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def for_references(self, references: Mapping[str, Sequence[str]]) -> "Embedder":
        """An embedder that can read these texts, given by their place in the file. Only the default is replaced."""
        where = next((at for at, texts in references.items() if not self.vocabulary.reads(" ".join(texts))), None)
        if self.name == DEFAULT_EMBEDDING_MODEL:
            if where or self.vocabulary.is_foreign(text for texts in references.values() for text in texts[:4]):
                try:
                    return Embedder(MULTILINGUAL_EMBEDDING_MODEL, self.device)
                except ModelMissing as error:
                    raise ModelMissing(
                        f"References that are not in English need another `embedding_model`. {error}"
                    ) from None
        elif where:
            raise SetupError(
                f"{where}: {self.name} cannot read the language of these references. Set `embedding_model` to one "
                f"that can, such as {MULTILINGUAL_EMBEDDING_MODEL}."
            )
        return self
