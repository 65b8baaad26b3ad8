import zlib

from langchain_core.embeddings import Embeddings


class WordEmbeddings(Embeddings):
    """Counts of words, for tests that need no real encoder."""

    def embed_query(self, text):
        vector = [1e-3] * 64
        for word in text.split():
            vector[zlib.crc32(word.encode()) % 64] += 1
        return vector

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]
