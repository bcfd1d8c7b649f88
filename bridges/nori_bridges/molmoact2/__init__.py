"""The json_numpy protocol of the servers that Ai2 ships with MolmoAct2, for DROID and the bimanual YAM."""
