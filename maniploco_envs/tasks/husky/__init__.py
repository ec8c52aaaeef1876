"""A Husky drives up to a desk and picks an object from it."""
