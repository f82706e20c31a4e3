"""What can be wrong with a profile's files."""

from pathlib import Path


class ProfileError(Exception):
    """A fault in a `file`, with the `place` in it (empty for the whole file) and the `cause`."""

    def __init__(self, file: Path, place: str, cause: str) -> None:
        super().__init__(file, place, cause)
        self.file, self.place, self.cause = file, place, cause

    def __str__(self) -> str:
        return ": ".join(filter(None, (str(self.file), self.place, self.cause)))


class MissingFileError(ProfileError):
    """A file or folder that is needed is not there."""


class UnreadableFileError(ProfileError):
    """The system refused to read the file."""


class CutFileError(ProfileError):
    """The file starts or ends inside a record."""


class MalformedFileError(ProfileError):
    """The content is not what the file's name promises."""


class UnsupportedFormatError(ProfileError):
    """The file may be sound, but is in a layout that cannot be read here."""


class DeviceMismatchError(ProfileError):
    """A framework file belongs to another device than its job or container."""


class MixedBackendError(ProfileError):
    """A job has framework files from both the `vm` and the `ge` back end."""


def from_os_error(file: Path, error: OSError) -> ProfileError:
    kind = MissingFileError if isinstance(error, FileNotFoundError) else UnreadableFileError
    return kind(file, "", error.strerror or str(error))
