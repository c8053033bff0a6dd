"""The `jaxcur` command. A command imports JAX only when it runs, so that help is instant."""
