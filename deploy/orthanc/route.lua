-- Route each new CT image to the node, but for those that the node itself has sent.
function OnStoredInstance(instanceId, tags, metadata, origin)
  if tags["Modality"] == "CT" and origin["RemoteAet"] ~= "KERNELNODE" then
    SendToModality(instanceId, "dicomnode")
  end
end
