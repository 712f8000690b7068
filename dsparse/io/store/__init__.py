"""The native store: a folder of Arrow IPC files and a manifest. docs/files.md gives the format."""
