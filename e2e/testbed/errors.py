class TestbedError(Exception):
    """The test bed cannot do what was asked; the message names the cause and the fix."""

    __test__ = False  # pytest collects classes named Test*
