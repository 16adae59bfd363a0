"""The file with the console's users and its secret. It is read at each use, so a change counts at once."""

import fcntl
import os
import re
import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from pydantic import BaseModel, Field, ValidationError

from dicomnode.records.folder import sync
from dicomnode.settings.console import LOGINS_FILE
from engine.errors import DicomnodeError

FIRST_USER = "admin"
SHORTEST_PASSWORD, LONGEST_PASSWORD = 12, 1024


class LoginsError(DicomnodeError):
    """The logins cannot be read, or cannot be changed as asked."""


class Stored(BaseModel):
    secret: str = Field(default_factory=lambda: secrets.token_urlsafe(32), min_length=32)
    users: dict[str, str] = {}  # Argon2id hashes, by name


class Logins:
    def __init__(self, file: Path) -> None:
        self.file = file

    def read(self) -> Stored:
        """With no file there are no users."""
        try:
            return Stored.model_validate_json(self.file.read_bytes())
        except FileNotFoundError:
            return Stored()
        except OSError as error:
            raise LoginsError(
                f"cannot read the console's logins in {self.file} ({error.strerror}); "
                "expected the file to belong to the node's user"
            ) from None
        except ValidationError:
            raise LoginsError(
                f"{self.file} is damaged; expected the JSON that `dicomnode console add-user` writes. "
                "Restore it, or remove it and add the users again"
            ) from None

    def names(self) -> list[str]:
        return sorted(self.read().users)

    def add(self, name: str, password: str) -> None:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", user_name(name)):
            raise LoginsError(f"found the name {name!r}; expected up to 64 letters, digits and . _ @ -")
        with self._changing() as users:
            if user_name(name) in users:
                raise LoginsError(f"{name} has a login already; `dicomnode console set-password` changes it")
            users[user_name(name)] = _hash(password)

    def set_password(self, name: str, password: str) -> None:
        with self._changing() as users:
            users[_known(name, users)] = _hash(password)

    def remove(self, name: str) -> None:
        with self._changing() as users:
            del users[_known(name, users)]

    @contextmanager
    def _changing(self) -> Iterator[dict[str, str]]:
        with ExitStack() as stack:
            folder = os.open(self.file.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            stored = self.read()
            yield stored.users
            draft = self.file.with_name(f"{self.file.name}.new")
            draft.unlink(missing_ok=True)
            draft.touch(0o600, exist_ok=False)
            draft.write_text(stored.model_dump_json(indent=2), encoding="utf-8")
            with suppress(FileNotFoundError, PermissionError):  # under sudo it stays the node's to read
                before = self.file.stat()
                os.chown(draft, before.st_uid, before.st_gid)
                draft.chmod(before.st_mode & 0o660)
            sync(draft)
            draft.replace(self.file)
            os.fsync(folder)


def first_login(folder: Path) -> tuple[str, str] | None:
    """Make the secret and a first user, and return that name and password. An existing file is left alone."""
    logins = Logins(folder / LOGINS_FILE)
    if logins.file.exists():
        return None
    password = "-".join(secrets.token_hex(3) for _ in range(4))
    logins.add(FIRST_USER, password)
    return FIRST_USER, password


def user_name(typed: str) -> str:
    return _normal(typed).strip().lower()


def password_fits(hashed: str | None, password: str) -> bool:
    """An unknown user takes as long as a known one, so that the time does not tell them apart."""
    try:
        return PasswordHasher().verify(hashed or _decoy(), _normal(password))
    except (VerificationError, InvalidHashError):
        return False


@cache
def _decoy() -> str:
    return _hash(secrets.token_hex())


def _normal(text: str) -> str:
    """A terminal and a browser can spell one accented letter in different ways."""
    return unicodedata.normalize("NFKC", text)


def _hash(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise LoginsError(
            f"found a password of {len(password)} characters; "
            f"expected {SHORTEST_PASSWORD} to {LONGEST_PASSWORD}"
        )
    return PasswordHasher().hash(_normal(password))


def _known(name: str, users: dict[str, str]) -> str:
    if user_name(name) not in users:
        raise LoginsError(
            f"found no login {name!r}; there are: {', '.join(sorted(users)) or 'none'}. "
            "`dicomnode console add-user` makes one"
        )
    return user_name(name)
