"""Who gets in, for how long, and what a stranger can see."""

import re
import shutil
import ssl
import time

import httpx
import pytest

from dicomnode.console.app import create_app
from dicomnode.console.logins import Logins
from dicomnode.console.pages import router as pages
from dicomnode.console.sessions import Throttle
from dicomnode.records.database import RecordsError
from dicomnode.settings.console import ConsoleTls
from dicomnode.settings.secrets import Secret
from tests.support.console import PASSWORD, Client, console_on
from tests.support.peers import make_certificates

pytestmark = pytest.mark.xdist_group("console")

OPEN = {
    ("POST", "/api/session"),
    ("GET", "/login"),
    ("POST", "/login"),
    ("GET", "/healthz"),
    ("GET", "/metrics"),
}


@pytest.fixture(scope="module")
def routes(shared_site):
    """Every method and address, so that a new route is covered without being listed here."""
    paths = create_app(shared_site).openapi()["paths"]
    found = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    found |= {(method, route.path) for route in pages.routes for method in route.methods}
    assert len(found) > 25
    return sorted((method, re.sub(r"\{\w+\}", "1", path)) for method, path in found - OPEN)


def test_every_route_needs_a_login(stranger, routes, chest):
    for method, path in routes:
        response = stranger.request(method, path, headers={"Authorization": "Bearer guessed"})
        assert response.status_code == (401 if path.startswith("/api/") else 303), path
        assert response.headers.get("location", "/login").startswith("/login")


def test_every_change_by_cookie_needs_that_sessions_csrf_token(site, stranger, routes):
    with Client(site.console.url) as other:
        other.by_form()
        foreign = other.csrf("/rules")
    stranger.by_form()
    for method, path in routes:
        if method != "GET":
            assert stranger.request(method, path).status_code == 403, path
            assert stranger.request(method, path, headers={"X-CSRF-Token": foreign}).status_code == 403, path
    own = {"X-CSRF-Token": stranger.csrf("/rules")}
    assert stranger.post("/api/exams/search", json={}, headers=own).status_code == 200


def test_the_login_form_needs_its_token_and_leads_only_to_this_site(stranger):
    assert stranger.by_form(csrf="é").status_code == 403
    assert stranger.by_form(then="/exams/3").headers["location"] == "/exams/3"
    for elsewhere in ("//127.0.0.1:1/", "/\\127.0.0.1", "http://127.0.0.1:1"):
        assert stranger.by_form(then=elsewhere).headers["location"] == "/"


def test_logging_out_ends_the_session_on_the_server(site, stranger, node):
    cookie = stranger.by_form(user=" Alice ").headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    stranger.post("/logout", data={"csrf": stranger.csrf("/rules")})
    assert stranger.get("/api/session", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401
    rows = node.audit("login", "logout")[-2:]
    assert [(row["event"], row["detail"]["user"]) for row in rows] == [
        ("login", "alice"),
        ("logout", "alice"),
    ]


@pytest.mark.parametrize(
    ("headers", "alive"), [({}, 35), ({"X-Background": "1"}, 1)], ids=["in use", "left open"]
)
def test_a_session_ends_when_unused_and_at_its_limit(site, alice, headers, alive):
    start, answers = time.time(), []
    for visit in range(1, 38):
        site.sessions.clock = lambda visit=visit: start + 1200 * visit
        answers.append(alice.get("/api/session", headers=headers).status_code)
    assert answers == [200] * alive + [401] * (37 - alive)


@pytest.mark.parametrize("change", ["set_password", "remove"])
def test_a_new_password_or_a_removed_login_ends_sessions(site, stranger, change):
    site.logins.add(change, PASSWORD)
    assert stranger.with_token(change).get("/api/session").json() == {"user": change}
    getattr(site.logins, change)(change, *([PASSWORD] if change == "set_password" else []))
    assert stranger.get("/api/session").status_code == 401


def test_wrong_passwords_are_throttled_and_audited_without_what_was_typed(site, stranger, node):
    unknown = stranger.try_login("my-secret-password", "x")
    wrong = [stranger.try_login(password="wrong") for _ in range(5)]
    assert {(one.status_code, one.text) for one in wrong} == {(401, unknown.text)}
    assert [row["detail"].get("user") for row in node.audit("login_failed")[-6:]] == [None, *["alice"] * 5]
    refused = stranger.try_login()
    assert refused.status_code == 429
    assert "Too many wrong passwords" in stranger.by_form().text
    site.throttle.clock = lambda: time.monotonic() + int(refused.headers["Retry-After"])
    assert stranger.try_login().status_code == 200


def test_the_wait_doubles_to_a_cap_and_one_address_cannot_try_many_names():
    throttle, waits = Throttle(lambda: 0), []
    for number in range(12):
        throttle.failed("alice", f"address {number}")
        waits.append(throttle.wait("alice", "another"))
    assert waits == [0, 0, 0, 0, 15, 30, 60, 120, 240, 300, 300, 300]
    for number in range(20):
        throttle.failed(f"name {number}", "one")
    assert (throttle.wait("bob", "one"), throttle.wait("bob", "two")) == (15, 0)


def test_only_a_listed_proxy_is_believed(node, stranger):
    claims = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"}
    stranger.try_login(headers=claims)
    secret = Secret(env="PATH")
    with (
        console_on(node.config, proxies=("127.0.0.1/32",), secret=secret) as site,
        Client(site.console.url) as proxy,
    ):
        proxy.try_login(headers=claims)
        assert "Secure" in proxy.get("/login", headers=claims).headers["set-cookie"]
        proxy.cookies.clear()
        assert proxy.by_form().status_code == 303
    assert [row["detail"]["address"] for row in node.audit("login")[-3:-1]] == ["127.0.0.1", "192.0.2.7"]


def test_https(node, tmp_path):
    files = make_certificates(tmp_path)
    tls = ConsoleTls(certificate=files.server_certificate, key=files.server_key)
    with console_on(node.config, tls=tls) as site:
        with Client(site.console.url, ssl.create_default_context(cafile=files.ca)) as client:
            assert "Secure" in client.by_form().headers["set-cookie"]
            assert client.get("/").status_code == 200
        with Client(site.console.url.replace("https", "http")) as plain, pytest.raises(httpx.TransportError):
            plain.get("/login")


def test_with_no_logins_or_damaged_ones_nobody_gets_in(node, tmp_path):
    file = tmp_path / "logins.json"
    with console_on(node.config, logins=file) as site, Client(site.console.url) as client:
        assert "dicomnode console add-user" in client.get("/", follow_redirects=True).text
        assert client.try_login("admin", "").status_code == 401
        file.write_text("{")
        assert client.try_login().status_code == 503
        assert client.get("/healthz").status_code == 200
        shutil.copy(node.home / "console-logins.json", file)
        assert "alice" in Logins(file).names()
        assert client.by_form().status_code == 303


def test_every_answer_forbids_caching_and_outside_content(alice, chest):
    series = alice.series(chest)["id"]
    stack = alice.get(f"/api/series/{series}").json()
    pages = ("/", "/login", "/exams", f"/viewer/{series}", "/rules", "/docs", "/nowhere", "/api/overview")
    for headers in (*(alice.get(page).headers for page in pages), alice.pixels(stack, 0)[1]):
        assert headers["cache-control"] == "no-store"
        assert headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["content-security-policy"]


def test_bad_requests_get_a_clear_answer(alice):
    assert alice.post("/api/session", content=b" " * (2**20 + 1)).status_code == 413
    assert alice.post("/api/session", content=iter([b"{}"])).status_code == 411
    assert PASSWORD not in alice.post("/api/session", json={"password": PASSWORD}).text
    assert alice.get(f"/api/exams/{2**63}").status_code == 422
    assert "no such exam" in alice.get("/exams/999999").text
    assert alice.post("/exams", data={"day": "soon"}).status_code == 422
    assert alice.post("/api/series/999999/rerun").status_code == 409
    assert alice.post("/api/destinations/check", json={"name": "127.0.0.1"}).status_code == 404


def test_what_cannot_be_audited_is_not_shown_but_the_overview_is(site, alice, chest, monkeypatch):
    exam = alice.history(chest)["exam"]
    stack = alice.get(f"/api/series/{exam['series'][0]['id']}").json()

    def full_disk(*_, **__):
        raise RecordsError("the disk is full")

    monkeypatch.setattr("dicomnode.console.access.writing", full_disk)
    alice.with_token()
    assert alice.get("/").status_code == 200
    pixels = f"/api/series/{stack['series_id']}/images/{stack['slices'][0][0]}/1/source"
    for page in ("/exams", f"/exams/{exam['id']}", f"/viewer/{stack['series_id']}", pixels):
        response = alice.get(page)
        assert response.status_code == 503
        assert "CHEST" not in response.text
