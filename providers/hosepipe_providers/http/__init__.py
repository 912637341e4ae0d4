"""HTTP/1.1 for long responses that arrive in small pieces, at one task wake-up a piece."""
