"""The formats of all that jaxcur stores. docs/reference/formats.md describes them."""
