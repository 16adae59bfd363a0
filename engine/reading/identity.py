"""Whose image it is, and which series it belongs to."""

import hashlib
import json

from pydicom.dataset import Dataset

from engine.reading.attributes import text


def fingerprint(*parts: object) -> str:
    """SHA-256, in hex, of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def patient_identity(dataset: Dataset) -> str:
    """A digest of the patient's ID, issuer, name, birth date and sex; the same in every character set."""
    name = [group.rstrip("^ ") for group in text(dataset, "PatientName").split("=")]
    others = ("PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
    return fingerprint("=".join(name).rstrip("="), *(text(dataset, keyword) for keyword in others))


def series_key(dataset: Dataset) -> str:
    """A digest of patient, study and series. Only images with the same key share a derived series."""
    return fingerprint(
        patient_identity(dataset), text(dataset, "StudyInstanceUID"), text(dataset, "SeriesInstanceUID")
    )
