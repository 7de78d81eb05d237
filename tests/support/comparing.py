import onnxscope as ox


def verdicts(actual, expected, **options):
    return {f.value: f.verdict for f in ox.compare(actual, expected, **options).findings}


def culprits(actual, expected, **options):
    return [finding.value for finding in ox.compare(actual, expected, **options).culprits]
