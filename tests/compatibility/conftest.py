"""What every later release must keep; see docs/releases.md. RESTANTE_BIN names the binary."""

import pytest

pytest.register_assert_rewrite("receivers", "rig")

from rig import Desk


@pytest.fixture
def desk(tmp_path_factory):
    """A `restante serve` that has not started yet."""
    made = Desk(tmp_path_factory.mktemp("desk"))
    yield made
    made.close()
