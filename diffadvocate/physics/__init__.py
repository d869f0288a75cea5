"""Four-vectors and the quantities made from them."""
