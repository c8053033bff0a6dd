"""The formats of all that jaxcur stores. docs/formats.md describes them."""
