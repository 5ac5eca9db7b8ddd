"""Typed configuration: `schema` has the keys, and `loading` reads them."""
