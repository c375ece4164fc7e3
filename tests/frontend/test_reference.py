import gzip
import json

import pytest

from frontend.reference_cases import CASES, RESULTS, VERSIONS, Cases, differences
from returnn_core import get_global_config, single_step_dim

RECORDED = json.loads(gzip.decompress(RESULTS.read_bytes()))


@pytest.mark.parametrize("expression", CASES, ids=lambda expression: expression[:60])
def test_it_gives_what_returnn_gave(expression, members_of_the_alias):
    cases = Cases("returnn_core_frontend", "returnn_core_frontend.bridge", single_step_dim)
    changes, expected = RECORDED[expression], None
    for version in VERSIONS:
        expected = changes.get(str(version), expected)
        if expected is not None:  # RETURNN fails on a few in its oldest versions.
            get_global_config().set("behavior_version", version)
            assert list(differences(cases.evaluate(expression), expected))[:5] == [], f"in version {version}"
