from ctypes import PYFUNCTYPE, c_void_p, pythonapi

import pytest

interpreter = PYFUNCTYPE(c_void_p)(("PyInterpreterState_Get", pythonapi))
evaluator = PYFUNCTYPE(c_void_p, c_void_p)(("_PyInterpreterState_GetEvalFrameFunc", pythonapi))
use = PYFUNCTYPE(None, c_void_p, c_void_p)(("_PyInterpreterState_SetEvalFrameFunc", pythonapi))
PLAIN = evaluator(interpreter())


@pytest.fixture(autouse=True)
def _plain_cpython():
    """A compiler that fails can leave its frame hook behind, under which arguments die later."""
    hook = evaluator(interpreter())
    use(interpreter(), PLAIN)
    yield
    use(interpreter(), hook)
