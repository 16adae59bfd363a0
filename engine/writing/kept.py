"""The attributes that a derived image takes from its source. Anything not listed here is dropped."""

from engine.reading.attributes import tag_of


def _tags(keywords: str) -> frozenset[int]:
    return frozenset(int(tag_of(keyword)) for keyword in keywords.split())


# Type 2 in a CT Image: written empty if the source lacks them.
ALWAYS_PRESENT = """
    PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime ReferringPhysicianName StudyID
    AccessionNumber InstanceNumber PositionReferenceIndicator SliceThickness KVP AcquisitionNumber
    PatientPosition
"""
_PATIENT = """
    SpecificCharacterSet TimezoneOffsetFromUTC IssuerOfPatientID IssuerOfPatientIDQualifiersSequence
    TypeOfPatientID PatientBirthTime PatientBirthName PatientMotherBirthName OtherPatientIDs
    OtherPatientIDsSequence OtherPatientNames PatientBirthDateInAlternativeCalendar
    PatientDeathDateInAlternativeCalendar PatientAlternativeCalendar ReferencedPatientSequence EthnicGroup
    EthnicGroupCodeSequence PatientComments QualityControlSubject PatientSpeciesDescription
    PatientSpeciesCodeSequence PatientBreedDescription PatientBreedCodeSequence BreedRegistrationSequence
    StrainDescription StrainNomenclature StrainCodeSequence ResponsiblePerson ResponsiblePersonRole
    ResponsibleOrganization PatientSexNeutered AnatomicalOrientationType PatientIdentityRemoved
    DeidentificationMethod DeidentificationMethodCodeSequence LongitudinalTemporalInformationModified
    SourcePatientGroupIdentificationSequence GroupOfPatientsIdentificationSequence
"""
_STUDY = """
    StudyInstanceUID StudyDescription IssuerOfAccessionNumberSequence ReferringPhysicianIdentificationSequence
    ConsultingPhysicianName PhysiciansOfRecord NameOfPhysiciansReadingStudy RequestingService
    RequestingServiceCodeSequence ReferencedStudySequence ProcedureCodeSequence
    ReasonForPerformedProcedureCodeSequence RequestingPhysician RequestedProcedureDescription
    RequestedProcedureCodeSequence AdmittingDiagnosesDescription AdmittingDiagnosesCodeSequence PatientAge
    PatientSize PatientWeight PatientBodyMassIndex MedicalAlerts Allergies SmokingStatus PregnancyStatus
    LastMenstrualDate PatientState Occupation AdditionalPatientHistory AdmissionID IssuerOfAdmissionID
    IssuerOfAdmissionIDSequence ServiceEpisodeID IssuerOfServiceEpisodeIDSequence
    ConfidentialityConstraintOnPatientDataDescription
"""
_CLINICAL_TRIAL = """
    ClinicalTrialSponsorName ClinicalTrialProtocolID ClinicalTrialProtocolName ClinicalTrialSiteID
    ClinicalTrialSiteName ClinicalTrialSubjectID ClinicalTrialSubjectReadingID
    ClinicalTrialProtocolEthicsCommitteeName ClinicalTrialProtocolEthicsCommitteeApprovalNumber
    ClinicalTrialTimePointID ClinicalTrialTimePointDescription LongitudinalTemporalOffsetFromEvent
    LongitudinalTemporalEventType ConsentForClinicalTrialUseSequence ClinicalTrialCoordinatingCenterName
"""
_SERIES = """
    SeriesDate SeriesTime ProtocolName BodyPartExamined Laterality ImageLaterality AnatomicRegionSequence
    RequestAttributesSequence PerformingPhysicianName
"""
_GEOMETRY = """
    FrameOfReferenceUID ImagePositionPatient ImageOrientationPatient PixelSpacing SliceLocation
    SpacingBetweenSlices PhotometricInterpretation
"""
_ACQUISITION = """
    AcquisitionUID AcquisitionDate AcquisitionTime AcquisitionDateTime ContentDate ContentTime ImageComments
    IrradiationEventUID ScanOptions AcquisitionType DataCollectionDiameter DataCollectionCenterPatient
    ReconstructionDiameter ReconstructionTargetCenterPatient DistanceSourceToDetector DistanceSourceToPatient
    GantryDetectorTilt TableHeight RotationDirection ExposureTime XRayTubeCurrent Exposure ExposureInuAs
    ExposureTimeInms XRayTubeCurrentInmA ExposureInmAs FilterType FilterMaterial GeneratorPower FocalSpots
    RevolutionTime SingleCollimationWidth TotalCollimationWidth TableSpeed TableFeedPerRotation
    SpiralPitchFactor ExposureModulationType EstimatedDoseSaving CTDIvol CTDIPhantomTypeCodeSequence
    WaterEquivalentDiameter WaterEquivalentDiameterCalculationMethodCodeSequence
    CTAdditionalXRaySourceSequence EnergyWeightingFactor TemporalPositionIdentifier NumberOfTemporalPositions
    TriggerTime HeartRate NominalPercentageOfCardiacPhase NominalPercentageOfRespiratoryPhase
    QualityControlImage BurnedInAnnotation RecognizableVisualFeatures LossyImageCompression
    LossyImageCompressionRatio LossyImageCompressionMethod
"""
_CONTRAST = """
    ContrastBolusAgent ContrastBolusAgentSequence ContrastBolusRoute ContrastBolusAdministrationRouteSequence
    ContrastBolusVolume ContrastBolusStartTime ContrastBolusStopTime ContrastBolusTotalDose ContrastFlowRate
    ContrastFlowDuration ContrastBolusIngredient ContrastBolusIngredientConcentration
"""
CONTRAST = _tags(_CONTRAST)
KEPT = CONTRAST | _tags(
    " ".join((ALWAYS_PRESENT, _PATIENT, _STUDY, _CLINICAL_TRIAL, _SERIES, _GEOMETRY, _ACQUISITION))
)

# The source's General Equipment, which moves into ContributingEquipmentSequence.
SCANNER = _tags("""
    Manufacturer InstitutionName InstitutionAddress StationName InstitutionalDepartmentName OperatorsName
    ManufacturerModelName DeviceSerialNumber DeviceUID SoftwareVersions SpatialResolution
    DateOfLastCalibration TimeOfLastCalibration
""")
