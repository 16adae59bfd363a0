"""DICOMweb and folders as destinations, and a transfer syntax for each kind."""

import base64
import json
import stat

import numpy as np
import pydicom
import pytest
from pydicom import uid

from dicomnode.network.errors import NetworkError
from dicomnode.network.scu import Result, send
from dicomnode.network.stow import WebCarrier
from dicomnode.sending.checks import check_destination
from dicomnode.sending.folder import FolderCarrier
from dicomnode.settings.network import SYNTAXES
from dicomnode.settings.pacs import FolderDestination, WebDestination
from tests.support.archives import web_server
from tests.support.node import SHARPEN, made_from, make_series, save
from tests.support.peers import HOST, free_port, make_certificates, scripted_pacs
from tests.support.wire import EXPLICIT, dataset_bytes, small_object

JSON = {"Content-Type": "application/dicom+json; charset=utf-8"}


def post(files, **keys):
    return list(WebCarrier(WebDestination(**keys), None).send(files))


def write(files, folder, **keys):
    places = dict.fromkeys(files, ("../../study", "../series"))
    return list(FolderCarrier(FolderDestination(folder=folder, **keys), places, None).send(files))


def listing(sequence, **reasons):
    item = {tag.removeprefix("x"): {"vr": "US", "Value": [code]} for tag, code in reasons.items()}
    return json.dumps({sequence: {"vr": "SQ", "Value": [item]}}).encode()


def test_a_node_delivers_to_dicomweb_and_a_folder_with_the_same_audit(node, pacs, tmp_path):
    share = tmp_path / "mount" / "share"
    node.edit(
        destinations={"web": {"url": pacs.url}, "share": {"folder": str(share), "transfer_syntax": "rle"}},
        rules=[SHARPEN | {"send_to": ["web", "share"]}],
    )
    images = make_series()
    node.push(images)
    node.wait_for(lambda: pacs.count() == 3 and node.outbox("share")["failures"])
    assert "is mounted" in node.outbox("share")["error"]
    share.parent.mkdir()
    node.settle()
    written = [pydicom.dcmread(path) for path in share.glob("*/*/*.dcm")]
    assert {one.file_meta.TransferSyntaxUID for one in written} == {uid.RLELossless}
    pixels = [
        {one.SOPInstanceUID: one.pixel_array.tolist() for one in made_from(found, images)}
        for found in (written, pacs.datasets())
    ]
    assert pixels[0] == pixels[1]
    assert sorted(row["peer"] for row in node.audit("sent", of=images)) == ["share"] * 3 + ["web"] * 3


@pytest.mark.parametrize("name", SYNTAXES)
def test_each_transfer_syntax_keeps_every_value_by_orthancs_own_decoder(pacs, ct, tmp_path, name):
    image = pydicom.dcmread(min((ct / "train/ge-e0001/STANDARD").iterdir()))
    pixels = image.pixel_array[200:329, 200:331].astype(np.int16)
    pixels[0, :2] = -32768, 32767
    image.file_meta.TransferSyntaxUID = EXPLICIT
    image.set_pixel_data(pixels, "MONOCHROME2", 16)
    [outcome] = send(pacs.destination(transfer_syntax=name), "KERNELNODE", save([image], tmp_path / "one"))
    [stored] = pacs.datasets()
    assert (outcome.result, stored.file_meta.TransferSyntaxUID) == (Result.STORED, SYNTAXES[name])
    assert stored.SOPInstanceUID == image.SOPInstanceUID
    assert np.array_equal(stored.pixel_array, pixels)
    if name != "jpeg-2000":  # which Orthanc decodes only with a plug-in
        decoded = pacs.request(
            f"/instances/{pacs.get('/instances')[0]}/frames/0/image-int16",
            accept="image/x-portable-arbitrarymap",
        )
        assert np.array_equal(np.frombuffer(decoded[-pixels.nbytes :], ">i2"), pixels.ravel())


def test_a_syntax_that_is_refused_or_cannot_hold_the_object_falls_back(tmp_path):
    files = save(make_series(1), tmp_path / "one")
    with scripted_pacs(syntaxes=[EXPLICIT], classes=[uid.CTImageStorage]) as old:
        assert next(send(old.destination(transfer_syntax="jpeg-ls"), "KERNELNODE", files)).delivered
    assert write([small_object(tmp_path)], tmp_path / "out", transfer_syntax="jpeg-ls")[0].delivered
    [written] = (tmp_path / "out").rglob("*.dcm")
    assert pydicom.dcmread(written).file_meta.TransferSyntaxUID == EXPLICIT


def test_a_web_server_that_refuses_a_syntax_gets_the_next_and_is_not_asked_twice(server, tmp_path):
    server.answer = lambda body: 200 if b"1.2.840.10008.1.2.1\0" in body else 415
    outcomes = post(save(make_series(2), tmp_path / "two"), url=server.url, transfer_syntax="implicit")
    assert [outcome.result for outcome in outcomes] == [Result.STORED] * 2
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("answer", "result", "words"),
    [
        (200, Result.STORED, ""),
        ((202, JSON, listing("00081199", x00081196=0xB007)), Result.WARNING, "B007"),
        ((202, JSON, listing("00081198", x00081197=0xA900)), Result.REFUSED, "A900"),
        ((200, JSON, listing("00081198")), Result.TRY_AGAIN, "0110"),
        ((409, JSON, listing("00081198", x00081197=0xA700)), Result.TRY_AGAIN, "A700"),
        ((202, JSON, b"[]"), Result.TRY_AGAIN, "did not list"),
        ((200, {"Content-Type": "text/html"}, b"<h1>Log in</h1>"), Result.TRY_AGAIN, "login page"),
        ((302, {"Location": "/elsewhere"}, b""), Result.TRY_AGAIN, "redirects"),
        ((400, {}, b"Doe^Jane is unknown"), Result.REFUSED, "HTTP 400"),
        (415, Result.REFUSED, "HTTP 415"),
        (401, Result.TRY_AGAIN, "`token`"),
        (404, Result.TRY_AGAIN, "`url`"),
        (503, Result.TRY_AGAIN, "HTTP 503"),
    ],
)
def test_only_what_a_web_server_says_it_stored_counts_as_sent(server, tmp_path, answer, result, words):
    server.answer = answer
    [outcome] = post([small_object(tmp_path)], url=server.url)
    assert outcome.result == result
    assert words in outcome.detail
    assert "Jane" not in outcome.detail
    assert len(server.requests) == 1


def test_a_damaged_object_is_posted_byte_for_byte_with_the_login(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PACS_PASSWORD", "sésame")
    [path] = save(make_series(1), tmp_path / "one")
    path.write_bytes(path.read_bytes()[:-100])
    assert post([path], url=server.url, user="node", password={"env": "PACS_PASSWORD"})[0].delivered
    [(headers, body)] = server.requests
    assert dataset_bytes(path) + b"\r\n--" in body
    assert headers["Authorization"] == f"Basic {base64.b64encode('node:sésame'.encode()).decode()}"
    assert headers["Host"] in server.url.split("/")


def test_a_token_is_read_for_each_connection_and_its_absence_is_no_refusal(server, tmp_path):
    keys, files = {"url": server.url, "token": {"file": tmp_path / "token"}}, [small_object(tmp_path)]
    [outcome] = post(files, **keys)
    assert (outcome.result, outcome.attempted) == (Result.TRY_AGAIN, False)
    assert "cannot read the file" in outcome.detail
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    assert post(files, **keys)[0].delivered
    assert server.requests[0][0]["Authorization"] == "Bearer s3cret"


def test_https_checks_the_server_and_shows_a_client_certificate(tmp_path):
    certificates, files = make_certificates(tmp_path / "tls"), [small_object(tmp_path)]
    with web_server(certificates) as site:
        assert "TLS failed" in post(files, url=site.url)[0].detail
        assert not site.requests
        assert post(files, url=site.url, tls=certificates.for_destination())[0].delivered


def test_a_folder_gets_whole_files_under_names_of_its_own(tmp_path):
    share = tmp_path / "deep" / "er" / "share"
    share.mkdir(parents=True)
    share.chmod(0o750)
    first, other = (small_object(tmp_path, SOPInstanceUID="1.2.3", PatientID=name) for name in "AB")
    assert all(outcome.delivered for outcome in write([first, other, first], share))
    written = [path for path in (tmp_path / "deep").rglob("*") if path.is_file()]
    assert sorted(map(dataset_bytes, written)) == sorted(map(dataset_bytes, [first, other]))
    for path in written:
        assert path.parents[2] == share
        assert [stat.S_IMODE(one.stat().st_mode) for one in (path, path.parent)] == [0o640, 0o750]


def test_every_kind_can_be_checked_without_storing_anything(pacs, server, tmp_path):
    for well in (pacs.destination(), WebDestination(url=pacs.url), FolderDestination(folder=tmp_path)):
        assert check_destination(well, "KERNELNODE").startswith(str(well))
    assert (pacs.count(), list(tmp_path.iterdir())) == (0, [])
    server.answer = 401
    with scripted_pacs(classes=[uid.CTImageStorage]) as plain:
        for unwell, words in (
            (plain.destination(commitment=True), "does not offer storage commitment"),
            (WebDestination(url=pacs.url + "-typo"), "check `url`"),
            (WebDestination(url=server.url), "check `user`"),
            (WebDestination(url=f"http://{HOST}:{free_port()}"), "cannot connect"),
            (FolderDestination(folder=tmp_path / "unmounted" / "share"), "is mounted"),
        ):
            with pytest.raises(NetworkError, match=words):
                check_destination(unwell, "KERNELNODE")
