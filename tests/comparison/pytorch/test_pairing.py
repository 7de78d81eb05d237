import pytest


@pytest.mark.parametrize("name", ["outlier", "masked", "lstm", "t5", "fresh norm", "shifted norm"])
def test_a_sound_export_has_no_culprit_in_any_precision(exported, name):
    case = exported(name)
    for dtype in (None, "bfloat16", "float16")[: 2 if name == "outlier" else 3]:
        comparison = case.compare(dtype=dtype)
        assert comparison.ok, f"{dtype}: {comparison}"


def test_a_huge_activation_does_not_hide_a_fault_beside_it(exported):
    case = exported("outlier")
    case.module.is_capped = True
    (culprit,) = case.compare().culprits
    assert culprit.pytorch.source.endswith("h = h.clamp(max=0.2)")
    assert culprit.pytorch.kind == "missing"


def test_each_of_several_faults_is_found(exported):
    case, stale = exported("outlier"), {"layers.0.weight", "layers.2.bias", "layers.3.weight"}
    for parameter in sorted(stale):
        case.retrain(parameter)
    culprits = case.compare().culprits
    assert sorted(culprit.pytorch.parameter for culprit in culprits) == sorted(stale)


def test_a_conv_stands_for_the_batch_norm_that_is_folded_into_it(exported):
    case = exported("fresh norm")
    case.retrain("1.weight")
    (culprit,) = case.compare().culprits
    assert (culprit.node.op_type, culprit.other_name) == ("Conv", "1")
