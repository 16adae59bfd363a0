"""A console on a real port, and a client for it."""

import re
import ssl
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import numpy as np
from argon2 import PasswordHasher, profiles

from dicomnode.console.messages import Orders
from dicomnode.console.process import Server
from dicomnode.console.site import Site
from dicomnode.settings import load_settings
from tests.support.peers import free_port

PASSWORD = "correct horse battery"
RULES = (
    {"name": "chest-lung", "when": {"body_part": "chest"}, "convert_to": ["sharp"], "send_to": ["pacs"]},
    {"name": "neck-trial", "when": {"body_part": "neck"}, "convert_to": [{"beta": 0.4}]},
)
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's takes a while


def cheap_hashes():
    return patch(
        "dicomnode.console.logins.PasswordHasher", lambda: PasswordHasher.from_parameters(profiles.CHEAPEST)
    )


@contextmanager
def console_on(config, **keys):
    settings = load_settings(config)
    console = settings.console.model_copy(update={"port": free_port(), **keys})
    site = Site(Orders(config, settings.model_copy(update={"console": console})))
    server = Server(site)
    try:
        yield site
    finally:
        server.stop()


class Client(httpx.Client):
    def __init__(self, url, verify=_NO_AUTHORITIES):
        super().__init__(base_url=url, timeout=120, trust_env=False, verify=verify)

    def try_login(self, user="alice", password=PASSWORD, **options):
        return self.post("/api/session", json={"user": user, "password": password}, **options)

    def with_token(self, user="alice", password=PASSWORD):
        token = self.try_login(user, password).raise_for_status().json()["token"]
        self.headers["Authorization"] = f"Bearer {token}"
        return self

    def csrf(self, page):
        return re.search(r'name="csrf" value="(\w+)"', self.get(page).text)[1]

    def by_form(self, **fields):
        form = {"user": "alice", "password": PASSWORD, "csrf": self.csrf("/login")}
        return self.post("/login", data=form | fields)

    def search(self, **keys):
        return self.post("/api/exams/search", json=keys).raise_for_status().json()

    def history(self, images):
        """The newest exam with these images' study."""
        exam = self.search(text=images[0].StudyInstanceUID)["exams"][0]
        return self.get(f"/api/exams/{exam['id']}").raise_for_status().json()

    def series(self, images):
        return self.history(images)["exam"]["series"][0]

    def act(self, address, **body):
        response = self.post(f"/api/{address}", json=body)
        assert response.status_code == 200, response.text
        return response.json()["message"]

    def pixels(self, stack, index, beta=None):
        image, frame = stack["slices"][index]
        address = f"/api/series/{stack['series_id']}/images/{image}/{frame}/"
        asked = {"beta": beta, "conversion": stack["conversion_id"]}
        params = {key: value for key, value in asked.items() if value is not None}
        response = self.get(address + ("source" if beta is None else "converted"), params=params)
        assert response.status_code == 200, response.text
        return np.frombuffer(response.content, "<i2"), response.headers
