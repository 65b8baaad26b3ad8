"""FAISS stores. No LangGraph."""
