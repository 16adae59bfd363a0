"""DICOM on the wire: ``scp`` receives, ``scu`` sends, ``archive`` finds and retrieves, and ``commitment``
asks for confirmation. None knows the spool or the database.

Each association is one thread that reads and writes its socket in order. pynetdicom encodes the association
PDUs and the data sets; its reactor is not used, because it polls, and has no deadline for a peer that stalls
inside a PDU.
"""
