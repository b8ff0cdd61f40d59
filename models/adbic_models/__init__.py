"""The model: a backbone, a head and a ledger. Also the maths of corrections."""
