"""The loader turns a token cache into training sequences."""
