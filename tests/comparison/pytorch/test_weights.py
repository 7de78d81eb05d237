import pytest


@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize("parameter", ["rnn.weight_hh_l0", "rnn.bias_ih_l1_reverse"])
def test_an_rnns_parameter_is_named_though_its_gates_are_reordered(exported, name, parameter):
    case = exported(name)
    case.retrain(parameter)
    (culprit,) = case.compare().culprits
    assert (culprit.pytorch.kind, culprit.pytorch.parameter) == ("weight", parameter)
