"""MDGAN: synthetic CT and MR from label maps. It is a command and an API only; no rule can reach it."""
