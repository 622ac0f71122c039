"""The report's sections, a topic a file. `report.contents` puts them in order."""
