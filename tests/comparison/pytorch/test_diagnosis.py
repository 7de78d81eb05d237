import pytest


@pytest.mark.parametrize(
    ("name", "rows", "line"),
    [
        ("whole", 3, "return torch.tanh(x).view(len(x), -1)"),
        ("whole", 5, "return torch.tanh(x).view(len(x), -1)"),  # The Reshape fails.
        ("trimmed", 9, "return torch.tanh(x)[:count].sum(0)"),
    ],
)
def test_a_baked_size_is_a_constant_where_pytorch_changes_nothing(exported, name, rows, line):
    (culprit,) = exported(name).compare(rows).culprits
    assert culprit.pytorch.kind == "constant"
    assert culprit.pytorch.source.endswith(line)


def test_a_weight_that_the_export_has_computed_is_traced_to_its_parameters(exported):
    case = exported("weight norm", dynamo=True)
    case.retrain("0.parametrizations.weight.original0")
    (culprit,) = case.compare().culprits
    assert culprit.pytorch.kind == "weight"
    assert "'0.parametrizations.weight.original0'" in culprit.explanation
