"""DICOM on the wire: ``scp`` receives and ``scu`` sends. Neither knows the spool or the database.

Each association is one thread that reads and writes its socket in order. pynetdicom encodes the association
PDUs; its reactor is not used, because it polls, and has no deadline for a peer that stalls inside a PDU.
"""
