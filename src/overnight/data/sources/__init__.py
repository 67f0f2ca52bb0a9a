"""Sources are the files behind a path, an address or a catalogue name, and their text in a fixed order."""
