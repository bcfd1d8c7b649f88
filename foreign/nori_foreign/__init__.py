"""Other projects' formats, where an adapter and a bridge both need them."""
