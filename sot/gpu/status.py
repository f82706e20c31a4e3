"""The answer to "what does this GPU error mean?"."""

import attrs

_LATE = "GPU work is asynchronous, so this error can surface late, after the op that caused it."
_BLOCK = "Set CUDA_LAUNCH_BLOCKING=1 to have it raised on the line at fault."


@attrs.frozen(kw_only=True)
class GpuStatus:
    """A status of CUDA or one of its libraries, with its likely cause and what to do next."""

    #: A key of `sot.gpu.libraries.LIBRARIES`, such as "cuda_runtime" or "cudnn".
    library: str
    #: None if the number is unknown.
    name: str | None
    #: None if the name is unknown. Where the version decides, the likeliest of `codes`.
    code: int | None
    cause: str
    next_step: str
    #: Whether it may come from a kernel launched before the call that reported it.
    asynchronous: bool = False
    #: Each (major version, number), if only a name was given and its number differs by version.
    codes: tuple[tuple[str, int], ...] = ()

    @property
    def known(self) -> bool:
        return self.name is not None and self.code is not None

    @property
    def advice(self) -> str:
        """The likely cause, then the next step."""
        return f"{self.cause} {self.next_step}" + (f" {_BLOCK}" if self.asynchronous else "")

    @property
    def description(self) -> str | None:
        """NVIDIA's own words, if a header installed on this machine has them."""
        from sot.gpu.installed import installed_entries

        described = (e.description for e in installed_entries(self.library) if e.name == self.name)
        return next(filter(None, described), None)

    @property
    def title(self) -> str:
        """One line, such as "cuBLAS status 7: CUBLAS_STATUS_INVALID_VALUE"."""
        from sot.gpu.libraries import LIBRARIES

        library = LIBRARIES[self.library].title
        if self.codes:
            numbers = ", ".join(f"{code} in version {major}" for major, code in self.codes)
            return f"{library} status {self.name} ({numbers})"
        if self.code is None:
            return f"{library} status {self.name} (number unknown)"
        return f"{library} status {self.code}: {self.name or 'unknown'}"

    def to_dict(self) -> dict[str, object]:
        """The JSON form."""
        derived = {"known": self.known, "advice": self.advice, "description": self.description}
        return attrs.asdict(self) | {"codes": dict(self.codes)} | derived

    def __str__(self) -> str:
        parts = {
            "cause": self.cause,
            "help": self.next_step,
            "note": f"{_LATE} {_BLOCK}" if self.asynchronous else None,
            "header": self.description,
        }
        return "\n".join(
            [self.title, *(f"{label}: {text}" for label, text in parts.items() if text)]
        )
