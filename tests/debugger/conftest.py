import pytest

from onnxscope.runtime.dispatch import Dispatcher


@pytest.fixture
def dispatched(monkeypatch):
    """The names of the nodes whose kernels have been called."""
    names, call = [], Dispatcher.call

    def counting(self, node, *rest, **options):
        names.append(node.name)
        return call(self, node, *rest, **options)

    monkeypatch.setattr(Dispatcher, "call", counting)
    monkeypatch.setattr("onnxscope.runtime.dispatch.shortcut_for", lambda *_: None)
    return names
