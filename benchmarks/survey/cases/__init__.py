"""One module of cases for each area. All are imported, so a new one needs no entry here."""
