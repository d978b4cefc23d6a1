"""The package's errors. Each is a RuntimeError that carries an aclnn status."""

import re

PARAM_INVALID = 161002
RUNTIME_ERROR = 361001
KERNEL_NOT_FOUND = 561003
PACKAGE_NOT_FOUND = 561112

_STATUS_NAMES = {
    161001: "ACLNN_ERR_PARAM_NULLPTR",
    PARAM_INVALID: "ACLNN_ERR_PARAM_INVALID",
    RUNTIME_ERROR: "ACLNN_ERR_RUNTIME_ERROR",
    561000: "ACLNN_ERR_INNER",
    561001: "ACLNN_ERR_INNER_INFERSHAPE_ERROR",
    561002: "ACLNN_ERR_INNER_TILING_ERROR",
    KERNEL_NOT_FOUND: "ACLNN_ERR_INNER_FIND_KERNEL_ERROR",
    561101: "ACLNN_ERR_INNER_CREATE_EXECUTOR",
    561102: "ACLNN_ERR_INNER_NOT_TRANS_EXECUTOR",
    561103: "ACLNN_ERR_INNER_NULLPTR",
    561107: "ACLNN_ERR_INNER_OPP_PATH_NOT_FOUND",
    PACKAGE_NOT_FOUND: "ACLNN_ERR_INNER_OPP_KERNEL_PKG_NOT_FOUND",
}
_IN_A_TRACEBACK = re.compile(
    r"^torch_ascend_ops\.errors\.\w+: (\w+): (.*?) \[[\w ]+ (-?\d+)\](?: \[F(\w+)\])?$", re.DOTALL | re.MULTILINE
)


class AscendError(RuntimeError):
    """The base of our errors. `op` names the function that failed, and `status` is the aclnn status."""

    status = RUNTIME_ERROR

    def __init__(self, op: str, problem: str | None = None) -> None:
        """Without `problem`, `op` is a worker's traceback, as a DataLoader passes it, and holds the attributes."""
        # No super().__init__, which torch.compile cannot trace. The arguments have been stored already.
        self.op = op
        self.problem = problem or ""
        if problem is None and (found := _IN_A_TRACEBACK.findall(op)):
            self.op, self.problem, status, code = found[-1]
            self.status = int(status)
            if code:
                self.code = int(code, 16)

    @property
    def status_name(self) -> str:
        return _STATUS_NAMES.get(self.status, "unknown status")

    def __str__(self) -> str:
        return self.args[0] if len(self.args) == 1 else self._message()

    def _message(self) -> str:
        return f"{self.op}: {self.problem} [{self.status_name} {self.status}]"


class InvalidArgumentError(AscendError):
    """An argument was refused, before anything was written."""

    status = PARAM_INVALID


class OperandError(InvalidArgumentError):
    """A function of `checks` refused an operand. `code` is pypto's code for that check."""

    def __init__(self, op: str, problem: str | None = None, code: int = 0xC0000) -> None:
        self.code = code
        super().__init__(op, problem)

    def _message(self) -> str:
        return f"{super()._message()} [F{self.code:05X}]"


class GraphCaptureError(AscendError):
    """The call would have had to sync, or to record a host value, while an NPU graph was being captured."""


class MissingLibraryError(AscendError):
    """None of CANN's libraries could be opened."""

    status = PACKAGE_NOT_FOUND


class MissingSymbolError(AscendError):
    """CANN is installed, but lacks a function that the op needs."""

    status = KERNEL_NOT_FOUND


class UnsupportedChipError(AscendError):
    """The NPU is of no family that we know."""

    status = KERNEL_NOT_FOUND


class AclnnCallError(AscendError):
    """A call into CANN failed."""

    def __init__(self, op: str, problem: str | None = None, status: int = RUNTIME_ERROR) -> None:
        self.status = status
        super().__init__(op, problem)


class RouteWarning(UserWarning):
    """A device's best route is missing or gave wrong answers, so a slower one serves."""
