import pytest

from jaxcur.xla.kernel import OneKernel


@pytest.fixture
def entries(monkeypatch):
    """The outermost computation of each compiled loop that runs, as optimized HLO."""
    seen, call = [], OneKernel.__call__

    def spy(kernel, *arguments):
        text = kernel.chosen(*arguments).lower(*arguments).compile().as_text()
        seen.append(text[text.index("\nENTRY") :])
        return call(kernel, *arguments)

    monkeypatch.setattr(OneKernel, "__call__", spy)
    return seen
