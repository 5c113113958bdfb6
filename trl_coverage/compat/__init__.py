"""Every use of a private name of TRL, transformers or another library. Contract tests hold each to account."""
