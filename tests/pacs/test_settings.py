"""The keys of the PACS services, as people type them."""

import pickle

import pytest

from dicomnode.settings import SettingsError, load_settings

PACS = "destinations:\n  pacs: {ae_title: PACS, host: localhost, port: 104, %s}\n"
WEB = "destinations:\n  web: {url: 'https://localhost/dicom-web', %s}\n"


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "node.yaml").write_text(text)
        return load_settings(tmp_path / "node.yaml")

    return read


@pytest.mark.parametrize(
    "typed", ["jpeg-ls", "JPEG-LS", "JPEGLSLossless", "jpeg_ls", "1.2.840.10008.1.2.4.80"]
)
def test_a_transfer_syntax_has_several_spellings(load, typed):
    assert load(PACS % f"transfer_syntax: {typed}").destinations["pacs"].transfer_syntax == "jpeg-ls"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PACS % "transfer_syntax: 1.2.840.10008.1.2.4.50", "expected a lossless transfer syntax"),
        (PACS % "transfer_syntax: jpeg", "expected a lossless transfer syntax"),
        (PACS % "commitment: maybe", "expected true, false, or a section with wait"),
        (PACS % "retrieve: wado", "'get' or 'move'"),
        (WEB % "commitment: true", "one of these: user, password, token, tls, timeout_seconds, url,"),
        (PACS % "url: https://localhost/", "one of these: ae_title, host, port,"),
        ("webhook:\n  url: https://localhost/\n  token: @s3cret\n", "in quotes"),
        ("webhook:\n  url: https://localhost/\n  token: \u201cs3cret\u201d\n", "curly quotes"),
        (WEB % "password: s3cret", "expected `user` with `password`"),
        (WEB % "user: node, password: [s3cret]", "found no usable secret"),
        (WEB % "token: {environment: s3cret}", "found no usable secret"),
        (WEB % "token: '${s3cret}'", "expected {env: NAME}"),
        ("destinations:\n  web: {url: 'https://node:s3cret@localhost/'}\n", "inside the address"),
        ("destinations:\n  web: {url: 'https://localhost/?key=s3cret'}\n", "a `token` apart"),
        ("destinations:\n  web: {url: localhost/dicom-web}\n", "found no web address"),
        ("webhook: {url: hooks.example.org/s3cret}\n", "found no web address"),
        ("webhook: {token: s3cret}\n", 'expected "url" as well'),
        ("webhook: https://localhost/s3cret\n", "url"),
        (WEB % "" + "fetch: {schedule: {source: web, since: 7d, hours: 22:00-06:00}}\n", "has an ae_title"),
        (PACS % "" + "fetch: {schedule: {source: pacs, since: 7, hours: 22:00-06:00}}\n", "a time back"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(load, text, words):
    with pytest.raises(SettingsError) as error:
        load(text)
    assert words in str(error.value)
    assert "s3cret" not in str(error.value)


def test_secrets_are_read_when_used_and_never_shown(load, tmp_path, monkeypatch):
    settings = load(
        WEB % "user: node, password: s3cret" + "webhook: {url: {file: hook}, token: {env: HOOK}}\n"
    )
    assert (
        "s3cret" not in f"{settings!r} {settings.destinations['web']} {settings.destinations['web'].password}"
    )
    assert pickle.loads(pickle.dumps(settings.destinations["web"])).password.reveal() == "s3cret"
    assert sum("the webhook has no" in note for note in settings.notes()) == 2
    monkeypatch.setenv("HOOK", "t0ken")
    (tmp_path / "hook").write_text("https://localhost/\n")
    assert (settings.webhook.url.reveal(), settings.webhook.token.reveal()) == ("https://localhost/", "t0ken")
    assert not any("webhook" in note for note in settings.notes())
